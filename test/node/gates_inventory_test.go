package node

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// This file has the steps before the rotation: what the nodes report, and what the inventory makes of that.

func (r *rotation) nodesReport() {
	nodes := []*node{r.cp1, r.cp2, r.w3, r.w4}
	r.runOnEach(nodes, publishReport)

	for _, n := range nodes {
		annotation := r.cp1.run("kubectl get node " + n.name + ` -o jsonpath='{.metadata.annotations.credkeeper\.dev/report}'`)
		var report struct {
			Node       string
			Unreadable []any
		}
		require.NoError(r.t, json.Unmarshal([]byte(annotation), &report), n.name)
		assert.Equal(r.t, n.name, report.Node)
		assert.Empty(r.t, report.Unreadable, n.name)
		r.assertNoSecretIn(annotation)

		fingerprint := n.run("openssl x509 -in /var/lib/kubelet/pki/kubelet-client-current.pem -outform der | openssl sha256 -r | cut -c-64")
		assert.Contains(r.t, annotation, strings.TrimSpace(fingerprint), "the kubelet's certificate on %s", n.name)
	}
}

// credential is a row of `credkeeper inventory -o json`.
type credential struct{ Kind, Identity, Location, Expires, LastUsed string }

func (r *rotation) inventoryListsCredentials() {
	output := r.cp1.run("credkeeper inventory -o json --kubeconfig-file ~/laptop.conf" + auditLogs)
	r.assertNoSecretIn(output)
	var inventory struct{ Credentials []credential }
	require.NoError(r.t, json.Unmarshal([]byte(output), &inventory))

	// find returns the first row of a kind whose identity and location match two regular expressions.
	find := func(kind, identity, location string) credential {
		r.t.Helper()
		for _, row := range inventory.Credentials {
			matches := regexp.MustCompile(identity).MatchString(row.Identity) && regexp.MustCompile(location).MatchString(row.Location)
			if row.Kind == kind && matches {
				return row
			}
		}
		require.Failf(r.t, "a row is missing", "no %s of %s at %s in:\n%s", kind, identity, location, output)
		return credential{}
	}

	for _, name := range []string{"cp1", "cp2", "w3", "w4"} {
		client := find("client-certificate", "system:node:"+name, "^"+name+".*/var/lib/kubelet/pki/")
		assert.NotEmpty(r.t, client.Expires, name)
		assert.NotEmpty(r.t, client.LastUsed, "the audit log has the calls of %s's kubelet", name)
		find("serving-certificate", name, "^"+name+".*/var/lib/kubelet/pki/")
	}
	for _, name := range []string{"cp1", "cp2"} {
		files := "^" + name + ".*/etc/kubernetes/"
		find("serving-certificate", "kube-apiserver", files+"pki/apiserver.crt")
		find("client-certificate", "kube-apiserver-kubelet-client", files+"pki/apiserver-kubelet-client.crt")
		find("client-certificate", "kubernetes-admin", files+"admin.conf")
		find("client-certificate", "system:kube-controller-manager", files+"controller-manager.conf")
		find("client-certificate", "system:kube-scheduler", files+"scheduler.conf")
	}
	find("ca", "CN=kubernetes", "kube-system/kube-root-ca.crt")
	find("client-certificate", "kubernetes-admin", "laptop.conf")
	find("client-certificate", "kubernetes-admin", "default/deployer")
	find("bootstrap-token", "", "kube-system/bootstrap-token-")
	assert.NotEmpty(r.t, find("client-certificate", "robot", "csr/robot").LastUsed)

	legacy := find("legacy-token", "default", "default/legacy")
	assert.NotEmpty(r.t, legacy.LastUsed)
	assert.Equal(r.t, legacy, inventory.Credentials[0], "what never expires comes first")
	assert.NotContains(r.t, output, "other-cluster")
}

// assertNoSecretIn looks in text for a private key, and for the legacy token.
func (r *rotation) assertNoSecretIn(text string) {
	r.t.Helper()
	assert.False(r.t, harness.Leaks(text, "PRIVATE KEY"))
	assert.False(r.t, harness.Leaks(text, r.cp1.run("kubectl get secret legacy -o jsonpath={.data.token} | base64 -d")))
}
