package node

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/kubeadmnode"
	"github.com/credkeeper/credkeeper/internal/pki"
)

const readmitLong = `Bring back a worker that was away while the cluster's old CA was dropped. It gives
the node the cluster's present CA and a new client certificate, and restarts the
kubelet. The Node and its pods stay as they are.

It takes the token and the hash that "kubeadm token create --print-join-command"
prints on a control plane.`

const readmitExample = `  # Run this as root on the worker.
  credkeeper node readmit --token abcdef.0123456789abcdef \
    --discovery-token-ca-cert-hash sha256:1234...cdef`

func newReadmitCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "readmit",
		Short:   "Bring back a worker that has missed a rotation of the CA",
		Long:    readmitLong,
		Example: readmitExample,
	}, &readmitOptions{})
}

type readmitOptions struct {
	root, token string
	hashes      []string
}

func (o *readmitOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	addRootFlag(sections.FlagSet("node"), &o.root)
	flags := sections.FlagSet("discovery")
	flags.StringVar(&o.token, "token", "", "A bootstrap token of the cluster. Required.")
	flags.StringSliceVar(&o.hashes, "discovery-token-ca-cert-hash", nil,
		"The hash of the public key of the cluster's present CA, as sha256:HEX. Required.")
}

var caHash = regexp.MustCompile(`^[0-9a-f]{64}$`)

func (o *readmitOptions) Validate([]string, *pflag.FlagSet) error {
	const where = "take it from `kubeadm token create --print-join-command`"
	errs := []error{validateRoot(o.root)}
	if o.token = strings.TrimSpace(o.token); !bootstraputil.IsValidBootstrapToken(o.token) {
		errs = append(errs, errors.New("--token: it is missing or no bootstrap token: "+where))
	}
	for at, hash := range o.hashes {
		o.hashes[at] = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(hash)), "sha256:")
	}
	isNoHash := func(hash string) bool { return !caHash.MatchString(hash) }
	if len(o.hashes) == 0 || slices.ContainsFunc(o.hashes, isNoHash) {
		errs = append(errs, errors.New("--discovery-token-ca-cert-hash: it is missing or no SHA-256: "+where))
	}
	return errors.Join(errs...)
}

func (o *readmitOptions) Run(ctx context.Context, env cli.Env) error {
	node, err := kubeadmnode.Open(o.root)
	if err != nil {
		return err
	}
	kubelet, err := node.KubeletClient()
	if err != nil {
		return err
	}
	admission, err := o.discover(ctx, env.Factory, kubelet)
	if err != nil {
		return err
	}
	asksToServe, err := node.Readmit(ctx, admission, func(line string) { cli.Say(env.Out, "%s", line) })
	if err != nil {
		return err
	}
	if err := publishPatiently(ctx, env.Factory, node, "", nil, publishPatience); err != nil {
		return err
	}
	cli.Say(env.Out,
		"The node is back. Restart those of its pods that read the CA only at their start, such as kube-proxy.")
	if asksToServe {
		cli.Say(env.Out,
			"The kubelet asks for a serving certificate: approve its request, which `kubectl get csr` lists.")
	}
	return nil
}

// discover finds the cluster's CAs at the kubelet's server. The token is sent only to a server that a CA with one of
// the hashes has verified.
func (o *readmitOptions) discover(
	ctx context.Context, factory cli.Factory, kubelet *rest.Config,
) (admission kubeadmnode.Admission, err error) {
	config := rest.AnonymousClientConfig(kubelet)
	config.CAFile, config.CAData, config.Insecure = "", nil, true
	offered, err := publishedCAs(ctx, factory, config)
	if err != nil {
		return admission, err
	}
	pinned := slices.DeleteFunc(offered, func(ca *x509.Certificate) bool {
		return !slices.Contains(o.hashes, certfacts.Key(ca))
	})
	if len(pinned) == 0 {
		return admission, fmt.Errorf("--discovery-token-ca-cert-hash: %s publishes no CA with that hash: "+
			"take the hash of the present CA", config.Host)
	}
	config.CAData, config.Insecure = pki.Encode(pinned...), false
	if admission.CAs, err = publishedCAs(ctx, factory, config); err != nil {
		return admission, err
	}
	admission.Config = rest.CopyConfig(config)
	admission.Config.BearerToken = o.token
	return admission, nil
}

func publishedCAs(ctx context.Context, factory cli.Factory, config *rest.Config) ([]*x509.Certificate, error) {
	clients, err := factory.NewClients(config, cluster.Options{})
	if err != nil {
		return nil, err
	}
	defer clients.Cluster.Close()
	info, err := clients.Core.ConfigMaps(clusterinfo.Namespace).Get(ctx, clusterinfo.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading %s without a credential, as kubeadm join does: %w",
			clusterinfo.ObjectName(), err)
	}
	cas, _ := clusterinfo.CAs(info.Data[clusterinfo.Key]) // A kubeconfig that cannot be read has no CA.
	published := bundle.Read(strings.Join(cas, "\n"))
	if published == nil {
		return nil, fmt.Errorf("%s has no CA: put the cluster's CA in it", clusterinfo.ObjectName())
	}
	return published.Certificates, nil
}
