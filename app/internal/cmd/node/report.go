package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/kubeadmnode"
)

const reportLong = `Show the credentials on a kubeadm node: the CAs in each kubeconfig and in pki, each
certificate's subject, issuer and expiry, the IDs of the service-account keys, and
whether the kubelet and the static pods have started since those files changed.

It changes nothing on the node. With --publish it keeps the report in the Node's
annotation credkeeper.dev/report, where inventory and check-rotation read it. A
report holds no key and no token.`

const reportExample = `  # Show the credentials of this node.
  credkeeper node report

  # Also keep the report on the Node, using the kubelet's own credential.
  credkeeper node report --publish

  # Read the node from a pod that mounts its file system at /host.
  credkeeper node report --root /host --output json`

func newReportCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "report",
		Short:   "Show this node's CAs, certificates and keys, and what has not restarted since they changed",
		Long:    reportLong,
		Example: reportExample,
	}, &reportOptions{})
}

type reportOptions struct {
	root, nodeName string
	publish        bool
	kubeconfig     string
	output         cli.Format
}

func (o *reportOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("node")
	addRootFlag(flags, &o.root)
	flags.StringVar(&o.nodeName, "node-name", "",
		"The name of the Node. Defaults to the name in the kubelet's client certificate.")
	flags = sections.FlagSet("publishing")
	flags.BoolVar(&o.publish, "publish", false, "Keep the report in the Node's annotation credkeeper.dev/report.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"The kubeconfig to publish with, which is not looked up below --root. "+
			"Defaults to the kubelet's own, and never to $KUBECONFIG.")
	o.output.AddFlags(sections)
}

func (o *reportOptions) Validate([]string, *pflag.FlagSet) error {
	switch {
	case o.nodeName != "" && len(validation.IsDNS1123Subdomain(o.nodeName)) > 0:
		return fmt.Errorf("--node-name: %q is not a Node's name: use the one in `kubectl get nodes`", o.nodeName)
	case o.kubeconfig != "" && !o.publish:
		return errors.New("--kubeconfig: it is used only to publish: add --publish, or leave it out")
	}
	return validateRoot(o.root)
}

func (o *reportOptions) Run(ctx context.Context, env cli.Env) error {
	node, err := kubeadmnode.Open(o.root)
	if err != nil {
		return err
	}
	report := node.Report(o.nodeName)
	var publishErr error
	if o.publish {
		publishErr = o.publishReport(ctx, env.Factory, node, report)
	}
	// The report is printed even if publishing has failed, since it shows why a node is locked out.
	printErr := o.output.Print(env.Out, printedReport{report})
	if publishErr != nil {
		publishErr = fmt.Errorf("the report was not published: %w", publishErr)
	}
	return errors.Join(printErr, publishErr)
}
