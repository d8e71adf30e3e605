package node

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/kubeadmnode"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// publishTimeout bounds the wait for an API server that does not answer, since the report is printed only afterwards.
const publishTimeout = 30 * time.Second

// publishReport keeps a report on its Node. It sets report.Published only if that has worked.
func (o *reportOptions) publishReport(
	ctx context.Context, factory cli.Factory, node *kubeadmnode.Node, report *nodereport.Report,
) error {
	if report.Node == "" {
		return errors.New("the kubelet has no client certificate that tells the Node's name: pass --node-name")
	}
	clients, err := o.connect(ctx, factory, node)
	if err != nil {
		return err
	}
	defer clients.Cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()

	serverNow, err := clients.Cluster.Now(ctx)
	if err != nil {
		return fmt.Errorf("%w: %s", err, adviceFor(err))
	}
	published := *report
	published.Published = serverNow.Add(-time.Since(report.Taken)).UTC()
	value, err := published.Encode()
	if err != nil {
		return err
	}
	if err := annotate(ctx, clients, report.Node, value); err != nil {
		return fmt.Errorf("%w: %s", err, adviceFor(err))
	}
	*report = published
	return nil
}

func (o *reportOptions) connect(
	ctx context.Context, factory cli.Factory, node *kubeadmnode.Node,
) (*cli.Clients, error) {
	factory.LogWarnings = true
	if o.kubeconfig != "" {
		return factory.Connect(ctx, kubeconfig.Source{Origin: "--kubeconfig", Files: []string{o.kubeconfig}})
	}
	const advice = "mend the kubelet's kubeconfig, or pass another as --kubeconfig"
	config, err := node.KubeletClient()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, advice)
	}
	clients, err := factory.NewClients(config, cluster.Options{})
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, advice)
	}
	return clients, nil
}

// annotate patches the one annotation, which NodeRestriction lets a kubelet do on its own Node.
func annotate(ctx context.Context, clients *cli.Clients, nodeName, value string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]string{
		"metadata": {"annotations": {nodereport.Annotation: value}},
	})
	if err != nil {
		return err
	}
	nodes := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	options := metav1.PatchOptions{FieldManager: cluster.FieldManager}
	_, err = nodes.Patch(ctx, nodeName, types.MergePatchType, patch, options)
	return err
}

// adviceFor says what to do about a request that has failed.
func adviceFor(err error) string {
	var unverified *tls.CertificateVerificationError
	switch {
	case errors.As(err, &unverified):
		return "the kubeconfig does not trust the API server: add the server's CA to it, or pass another --kubeconfig"
	case apierrors.IsUnauthorized(err) || strings.Contains(err.Error(), "remote error: tls"):
		return "the API server does not accept the credential: renew it, or pass another --kubeconfig"
	case apierrors.IsForbidden(err):
		return "check --node-name, or pass a --kubeconfig that may patch this Node"
	case apierrors.IsNotFound(err):
		return "check --node-name, and that the node has joined this cluster"
	case apierrors.IsInvalid(err):
		return "check that the Node's other annotations leave room for " + nodereport.Annotation
	}
	return "check that this node can reach the API server, and run the command again"
}
