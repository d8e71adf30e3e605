package kubeconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
)

// Load reads the source. Every file that it refers to is read into the
// configuration, and is listed in paths even if loading fails.
//
// It does not use clientcmd's loader, which reads without bound, quotes the
// file in its errors, and turns to the pod's credentials when a file is empty.
func (s Source) Load() (config *rest.Config, paths []string, err error) {
	l := &loader{}
	config, err = l.load(s)
	if err != nil {
		err = fmt.Errorf("%s: %w", s, err)
	}
	return config, l.paths, err
}

// Namespace returns the namespace that kubectl would use by default.
func (s Source) Namespace() string {
	var namespace string
	if s.IsPod() {
		content, _ := files.Read(podNamespaceFile, files.MaxToken) // kubectl goes without it too.
		namespace = strings.TrimSpace(string(content))
	} else if merged, err := new(loader).merge(s); err == nil {
		context := merged.Contexts[cmp.Or(s.Context, merged.CurrentContext)]
		namespace = ptr.Deref(context, api.Context{}).Namespace
	}
	return cmp.Or(namespace, metav1.NamespaceDefault)
}

// loader reads one Source, and collects the paths of all files that it reads.
type loader struct{ paths []string }

func (l *loader) load(source Source) (*rest.Config, error) {
	merged, err := l.merge(source)
	if err != nil {
		return nil, err
	}
	return l.clientConfig(source, merged)
}

// clientConfig checks the context that a source chooses, and reads the files that the context refers to.
func (l *loader) clientConfig(source Source, merged *api.Config) (*rest.Config, error) {
	name := cmp.Or(source.Context, merged.CurrentContext)
	context, found := merged.Contexts[name]
	known := strings.Join(slices.Sorted(maps.Keys(merged.Contexts)), ", ")
	switch {
	case known == "":
		return nil, errors.New("it is empty or has no context: name a complete kubeconfig")
	case name == "":
		return nil, fmt.Errorf("it has no current-context: set one, or choose by flag among %s", known)
	case !found:
		return nil, fmt.Errorf("it has no context %q: choose among %s", name, known)
	}

	cluster, user := merged.Clusters[context.Cluster], merged.AuthInfos[context.AuthInfo]
	switch {
	case cluster == nil || cluster.Server == "":
		return nil, fmt.Errorf("context %q needs a cluster %q with a server: add it", name, context.Cluster)
	// Over plain HTTP, as to `kubectl proxy`, no credential is sent.
	case user == nil && context.AuthInfo != "" && !strings.HasPrefix(cluster.Server, "http://"):
		return nil, fmt.Errorf("context %q needs a user %q: add it", name, context.AuthInfo)
	}
	if source.IsPod() {
		l.addPublishedCA(cluster)
	}
	if err := errors.Join(l.inlineCluster(cluster), l.inlineUser(user)); err != nil {
		return nil, err
	}
	clientConfig := clientcmd.NewNonInteractiveClientConfig(*merged, name, &clientcmd.ConfigOverrides{}, nil)
	config, err := clientConfig.ClientConfig()
	if err == nil && config.AuthProvider != nil {
		config.AuthConfigPersister = persister{path: user.LocationOfOrigin, user: context.AuthInfo}
	}
	return config, err
}

// merge joins the files as kubectl does: the first to define a name wins.
func (l *loader) merge(source Source) (*api.Config, error) {
	merged := api.NewConfig()
	if len(source.Files) == 0 {
		if source.Context != "" {
			return nil, fmt.Errorf("it has no context %q: drop the context flag, or name a kubeconfig", source.Context)
		}
		merged.Clusters["pod"] = &api.Cluster{Server: source.PodServer, CertificateAuthority: PodCAFile}
		merged.AuthInfos["pod"] = &api.AuthInfo{TokenFile: PodTokenFile}
		merged.Contexts["pod"] = &api.Context{Cluster: "pod", AuthInfo: "pod"}
		merged.CurrentContext = "pod"
	}
	l.paths = slices.Clone(source.Files)
	for _, path := range slices.Backward(source.Files) {
		config, err := parse(path)
		if err != nil {
			return nil, err
		}
		maps.Copy(merged.Clusters, config.Clusters)
		maps.Copy(merged.AuthInfos, config.AuthInfos)
		maps.Copy(merged.Contexts, config.Contexts)
		merged.CurrentContext = cmp.Or(config.CurrentContext, merged.CurrentContext)
	}
	return merged, nil
}

// harmlessCause finds the parts of a parser's error that cannot quote the file.
var harmlessCause = regexp.MustCompile(
	`line \d+|illegal base64 data|cannot unmarshal [a-z]+ into Go struct field [\w.-]+`)

// duplicateName matches the start of an error that goes on to quote every entry.
var duplicateName = regexp.MustCompile(`Named(\w+) into .*?: duplicate name "(.{0,253}?)" in list`)

// decode parses a kubeconfig. Its errors begin with subject, and quote no secret.
func decode(subject string, content []byte) (*api.Config, error) {
	config, err := clientcmd.Load(content)
	if err == nil {
		return config, nil
	}
	if found := duplicateName.FindStringSubmatch(err.Error()); found != nil {
		kind := strings.ToLower(strings.Replace(found[1], "AuthInfo", "user", 1))
		return nil, fmt.Errorf("%s has two %ss named %q: rename or remove one", subject, kind, found[2])
	}
	return nil, invalid(subject, err)
}

func invalid(subject string, err error) error {
	cause := cmp.Or(harmlessCause.FindString(err.Error()), "unexpected structure")
	return fmt.Errorf("%s is not a valid kubeconfig (%s): check it with `kubectl config view`", subject, cause)
}

func parse(path string) (*api.Config, error) {
	content, err := files.Read(path, files.MaxKubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := decode(path, content)
	if err != nil {
		return nil, err
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	return config, clientcmd.ResolveLocalPaths(config)
}

// inlineCluster checks a cluster's entry, and reads its CA file into the entry.
func (l *loader) inlineCluster(cluster *api.Cluster) error {
	// Check both URLs here, because clientcmd's errors would quote them, with any password.
	if _, err := parseProxy(cluster.ProxyURL); cluster.ProxyURL != "" && err != nil {
		return err
	}
	if mayHoldUser(cluster.Server) {
		return errors.New("its server's URL holds a user or a password: move them to the user's entry")
	}
	where := cmp.Or(cluster.CertificateAuthority, "certificate-authority-data")
	named := cluster.CertificateAuthority != "" || len(cluster.CertificateAuthorityData) > 0
	if err := l.inline(&cluster.CertificateAuthority, &cluster.CertificateAuthorityData); err != nil {
		return err
	}
	// An empty CA would silently mean the system's roots.
	if ca := string(cluster.CertificateAuthorityData); named && !bundle.HoldsCertificate(ca) {
		_, err := bundle.Parse(ca)
		return fmt.Errorf("%s: %w", where, err)
	}
	return nil
}

// mayHoldUser reports whether a server's address has an @ anywhere but in its path.
// A password with a slash or a question mark can make an address unreadable, or can look like a query.
func mayHoldUser(address string) bool {
	if !strings.Contains(address, "@") {
		return false
	}
	server, err := url.Parse(withScheme(address))
	if err != nil || server.Host == "" || strings.HasSuffix(server.Host, ":") {
		return true
	}
	return server.User != nil || strings.Contains(server.RawQuery+server.Fragment, "@")
}

// withScheme puts https:// before an address that has no scheme.
func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

func parseProxy(address string) (*url.URL, error) {
	proxy, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
		return nil, errors.New("its proxy-url is not valid: " +
			"use an http, https or socks5 URL, with any password percent-encoded")
	}
	return proxy, nil
}

// addPublishedCA makes a pod also trust the bundle that is published in its namespace. The pod can then start even
// while the bundle in PodCAFile is held back because it does not verify the API server.
func (l *loader) addPublishedCA(cluster *api.Cluster) {
	published, err := files.Read(podPublishedCAFile, files.MaxPEM)
	l.paths = append(l.paths, podPublishedCAFile)
	if err != nil {
		return // Only some pods have it.
	}
	own, _ := files.Read(PodCAFile, files.MaxPEM) // The published bundle is enough.
	l.paths = append(l.paths, PodCAFile)
	// client-go refuses all of a CA file for one corrupt block.
	if trusted := bundle.Read(string(own) + "\n" + string(published)); trusted != nil {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", []byte(trusted.PEM)
	}
}

// inlineUser reads a user's token, certificate and key files into the user's entry.
func (l *loader) inlineUser(user *api.AuthInfo) error {
	if user == nil {
		return nil
	}
	var err error
	if user.TokenFile != "" {
		l.paths = append(l.paths, user.TokenFile)
		// As in kubectl, the file comes first, and an inline token stands in for it.
		content, readErr := files.Read(user.TokenFile, files.MaxToken)
		if readErr == nil && len(bytes.TrimSpace(content)) > 0 {
			user.Token = string(content)
		} else if user.Token == "" {
			err = cmp.Or(readErr, fmt.Errorf("%s: %w", user.TokenFile, files.ErrEmptyToken))
		}
		user.TokenFile = ""
	}
	user.Token = strings.TrimSpace(user.Token)
	return errors.Join(err, checkToken(user.Token),
		l.inline(&user.ClientCertificate, &user.ClientCertificateData),
		l.inline(&user.ClientKey, &user.ClientKeyData))
}

// checkToken refuses what would otherwise show only as a 401, or as a bad header.
func checkToken(token string) error {
	switch {
	case strings.HasPrefix(token, "Bearer "):
		return errors.New("its token begins with the word Bearer: store the token alone")
	case strings.ContainsFunc(token, unicode.IsControl):
		return errors.New("its token holds a line break or a control character: store it on one line")
	}
	return nil
}

// inline reads the file at path into data and clears path, unless data is set already.
func (l *loader) inline(path *string, data *[]byte) (err error) {
	if *path != "" && len(*data) == 0 {
		l.paths = append(l.paths, *path)
		*data, err = files.Read(*path, files.MaxPEM)
		*path = ""
	}
	*data = files.Text(*data)
	return err
}
