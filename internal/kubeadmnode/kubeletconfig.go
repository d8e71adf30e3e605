package kubeadmnode

import (
	"cmp"
	"errors"
	"path"
	"strings"

	"sigs.k8s.io/yaml"
)

// kubeletSettings are what the kubelet's flags and configuration say about its files.
type kubeletSettings struct {
	kubeconfig, certDir, rootDir   string
	clientCAFile, tlsCertFile      string
	staticPodPath, podLogsDir      string
	rotatesClient, requestsServing bool
}

// kubeletConfiguration has the fields of a KubeletConfiguration that matter here.
type kubeletConfiguration struct {
	Kind               string `json:"kind"`
	StaticPodPath      string `json:"staticPodPath"`
	PodLogsDir         string `json:"podLogsDir"`
	TLSCertFile        string `json:"tlsCertFile"`
	RotateCertificates bool   `json:"rotateCertificates"`
	ServerTLSBootstrap bool   `json:"serverTLSBootstrap"`
	Authentication     struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile"`
		} `json:"x509"`
	} `json:"authentication"`
}

// environmentFiles hold the flags that kubeadm's systemd unit gives the kubelet, in the unit's order.
var environmentFiles = []string{kubeadmFlagsFile, "/etc/default/kubelet", "/etc/sysconfig/kubelet"}

// readKubeletSettings reads the settings of the running kubelet, or those with which it would start.
func (s *survey) readKubeletSettings(kubelet process) kubeletSettings {
	args := kubelet.args
	if args == nil {
		args = s.argsOfNextStart()
	}
	flags := parseFlags(args)
	configFile := absolute("/", flags.value("config", kubeletConfigFile))
	var config kubeletConfiguration
	if !s.mergeKubeletConfig(configFile, &config) {
		// The rest of the report is still of use, so go on with what kubeadm would have written.
		config = kubeletConfiguration{StaticPodPath: manifestsDir, RotateCertificates: true}
	}
	dropInDir := absolute("/", flags.value("config-dir", ""))
	if dropInDir != "" {
		s.walk(dropInDir, func(name string) {
			if path.Ext(name) == ".conf" {
				s.mergeKubeletConfig(name, &config)
			}
		})
	}
	pathOf := func(flag, configured string) string {
		return absolute("/", flags.value(flag, absolute(path.Dir(configFile), configured)))
	}
	return kubeletSettings{
		kubeconfig:      pathOf("kubeconfig", kubeletKubeconfig),
		rootDir:         pathOf("root-dir", kubeletRootDir),
		certDir:         pathOf("cert-dir", kubeletCertDir),
		clientCAFile:    pathOf("client-ca-file", config.Authentication.X509.ClientCAFile),
		tlsCertFile:     pathOf("tls-cert-file", config.TLSCertFile),
		staticPodPath:   pathOf("pod-manifest-path", config.StaticPodPath),
		podLogsDir:      cmp.Or(config.PodLogsDir, podLogsDir),
		rotatesClient:   flags.enabled("rotate-certificates", config.RotateCertificates),
		requestsServing: flags.enabled("rotate-server-certificates", config.ServerTLSBootstrap),
	}
}

func (s *survey) argsOfNextStart() (args []string) {
	unquote := strings.NewReplacer(`"`, "", "'", "")
	for _, name := range environmentFiles {
		if !s.root.mayExist(name) {
			continue
		}
		text, err := s.root.read(name)
		s.fail(name, err)
		for line := range strings.Lines(string(text.content)) {
			variable, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			if strings.HasPrefix(variable, "KUBELET_") {
				args = append(args, strings.Fields(unquote.Replace(value))...)
			}
		}
	}
	return args
}

// mergeKubeletConfig sets the fields of config that a file has, and reports whether the file could be read.
func (s *survey) mergeKubeletConfig(name string, config *kubeletConfiguration) bool {
	text, err := s.root.read(name)
	if err == nil && (yaml.Unmarshal(text.content, config) != nil || config.Kind != "KubeletConfiguration") {
		err = errors.New("it is not a valid KubeletConfiguration")
	}
	s.fail(name, err)
	return err == nil
}

// currentClientFile is the link to the client certificate that the kubelet has last obtained.
func (k kubeletSettings) currentClientFile() string {
	return path.Join(k.certDir, "kubelet-client-current.pem")
}
