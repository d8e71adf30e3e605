package clusterca

import (
	"crypto/x509"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func clusterOn(api *fakeapi.Server) rotation.Cluster {
	return rotation.Cluster{Interface: kubernetes.NewForConfigOrDie(api.Config())}
}

func configMap(namespace, name, key, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string]string{key: value},
	}
}

// controlPlane returns a node that has just reported that it signs with a CA.
func controlPlane(name string, ca *x509.Certificate) *rotation.Node {
	report := &nodereport.Report{CAKey: certfacts.Key(ca), Files: []nodereport.File{{
		Path: nodestep.CAFile, Role: nodereport.ClusterCA, Flags: []string{"cluster-signing-cert-file"},
		CAs: []certfacts.Certificate{certfacts.Of(ca, nil)},
	}}}
	return &rotation.Node{Fresh: true, Node: &inventory.Node{Name: name, ControlPlane: true, Report: report}}
}

func TestPresentCA(t *testing.T) {
	ca, second := testcert.NewCA(t, "kubernetes"), testcert.NewCA(t, "second")
	api := fakeapi.New()
	api.Put(configMap("kube-system", bundle.ConfigMapName, bundle.ConfigMapKey, second.PEM+ca.PEM))
	absent := &rotation.Node{Node: &inventory.Node{Name: "w1"}}
	r := &Rotation{Run: &kind.Run{Cluster: clusterOn(api)}}
	present, err := r.Present(t.Context(), []*rotation.Node{controlPlane("cp1", ca.Certificate), absent})
	expect.NoError(t, err)
	expect.Equal(t, "the CA", present.Certificate.Subject.CommonName, "kubernetes")

	etcdClient := certfacts.Of(ca.Client(t, "etcd").Certificate, []*x509.Certificate{ca.Certificate})
	for want, spoil := range map[string]func(*rotation.Node){
		"it has not reported":                       func(n *rotation.Node) { n.Report = nil },
		"it has no key in " + nodestep.CAKeyFile:    func(n *rotation.Node) { n.Report.CAKey = "" },
		"is the key of no CA":                       func(n *rotation.Node) { n.Report.CAKey = "0123" },
		"it signs with another key":                 func(n *rotation.Node) { *n = *controlPlane("n2", second.Certificate) },
		"its kube-controller-manager does not sign": func(n *rotation.Node) { n.Report.Files[0].Flags = nil },
		"it is a worker, and has":                   func(n *rotation.Node) { n.ControlPlane = false },
		"its --requestheader-client-ca-file": func(n *rotation.Node) {
			n.Report.Files[0].Flags = append(n.Report.Files[0].Flags, "requestheader-client-ca-file")
		},
		"signs service-account tokens with the CA's key": func(n *rotation.Node) {
			n.Report.Roots = map[string]nodereport.Root{string(nodestep.AccountKey): {Key: n.Report.CAKey}}
		},
		"its --etcd-certfile": func(n *rotation.Node) {
			n.Report.Files = append(n.Report.Files, nodereport.File{Flags: []string{"etcd-certfile"}, Certificate: &etcdClient})
		},
	} {
		nodes := []*rotation.Node{controlPlane("cp1", ca.Certificate), controlPlane("n2", ca.Certificate)}
		spoil(nodes[1])
		_, err := r.Present(t.Context(), nodes)
		expect.Error(t, err, "n2: ", want)
	}
}
