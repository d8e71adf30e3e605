package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// cniAgent sets up the pod network. Like any pod with a token, it cannot start without kube-root-ca.crt.
const cniAgent = `
apiVersion: v1
kind: Pod
metadata: {name: cni-agent, namespace: network}
spec:
  hostNetwork: true
  tolerations: [{operator: Exists}]
  containers:
    - name: agent
      image: localhost/caller:1
      command: [sh, -c, "cat /cni/saved > /cni/net.d/pods.conflist && sleep 3600"]
      volumeMounts: [{name: cni, mountPath: /cni}]
  volumes: [{name: cni, hostPath: {path: /etc/cni}}]
`

func TestOnlyPublisherStartsBeforeThePodNetwork(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.prepareByHand()
	n.run(byHand + "kcm_flags 'controllers=*,-root-ca-cert-publisher'")
	n.run("mv /etc/cni/net.d/pods.conflist /etc/cni/saved")
	n.await("kubectl get node cp1 -o jsonpath={.spec.taints} | grep not-ready")
	n.run("kubectl create namespace network && kubectl create namespace credkeeper")
	n.await("kubectl apply -f - <<< '" + cniAgent + "'")
	n.await("kubectl -n network get events --field-selector reason=FailedMount | grep kube-root-ca.crt")

	n.run("kubectl -n credkeeper create configmap cluster-ca --from-file=/etc/kubernetes/pki/ca.crt")
	const install = "helm upgrade --install credkeeper deploy/chart --namespace credkeeper --set replicas=1,rootCA.configMap=cluster-ca,rootCA.onlyPublisher=true"
	t.Log("Without hostNetwork, each waits for the other.")
	n.run(install)
	n.await("kubectl -n credkeeper get events --field-selector reason=FailedScheduling | grep taint")
	assert.Empty(t, n.run("kubectl -n network get configmaps -o name"))

	n.run(install + ",hostNetwork=true,apiServer.host=192.0.2.1 --wait")
	n.await("kubectl -n network wait pod/cni-agent --for=condition=Ready --timeout=0")
	n.await("kubectl wait node/cp1 --for=condition=Ready --timeout=0")
	t.Log("An upgrade works although the one node has the port only once.")
	n.run(install + ",hostNetwork=true,apiServer.host=192.0.2.1,podLabels.upgraded=yes --wait")
	assert.NotEmpty(t, n.run("kubectl -n credkeeper get pods --selector upgraded --field-selector status.phase=Running -o name"))
}
