package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/test/harness"
)

// auditEvent has the members that kube-apiserver writes, in its order. Its arguments are the level, a number,
// the user's name and extra, any response's body, the time, and any further annotations.
const auditEvent = `{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":%[1]q,` +
	`"auditID":"00000000-0000-4000-8000-%012[2]d","stage":"ResponseComplete",` +
	`"requestURI":"/api/v1/namespaces/default/pods?limit=500\u0026resourceVersion=%[2]d","verb":"list",` +
	`"user":{"username":%[3]q,"groups":["system:authenticated"],"extra":{%[4]s}},` +
	`"sourceIPs":["10.0.3.17"],"userAgent":"application/v1.37.2 (linux/amd64) kubernetes/0123abc",` +
	`"objectRef":{"resource":"pods","namespace":"default","apiVersion":"v1"},` +
	`"responseStatus":{"metadata":{},"code":200},%[5]s"requestReceivedTimestamp":%[6]q,"stageTimestamp":%[6]q,` +
	`"annotations":{%[7]s"authorization.k8s.io/decision":"allow","authorization.k8s.io/reason":` +
	`"RBAC: allowed by ClusterRoleBinding \"view\" of ClusterRole \"view\" to Group \"system:authenticated\""}}` + "\n"

// writeAuditLog writes a log of auditLogMB, and returns its path. One event in 20,000 has a body of 4 MB.
func (b *bench) writeAuditLog() string {
	const pod = `{"metadata":{"name":"web","labels":{"app":"web"}},"spec":{"containers":[{"name":"main","image":"web:1"}]}}`
	pods := `"responseObject":{"kind":"PodList","items":[` + strings.Repeat(pod+",", 4e6/len(pod)) + pod + `]},`

	file, err := os.Create(filepath.Join(b.t.TempDir(), "audit.log"))
	harness.Check(b.t, err)
	writer := bufio.NewWriterSize(file, 1<<20)
	start := time.Now().Add(-24 * time.Hour).UTC()
	for i, size := 1, 0; size < b.auditLogMB*1e6; i++ {
		level, body := "Metadata", ""
		if i%20000 == 0 {
			level, body = "RequestResponse", pods
		}
		user, extra, annotations := b.auditCaller(i)
		received := start.Add(time.Duration(i) * 10 * time.Millisecond).Format("2006-01-02T15:04:05.000000Z")
		written, err := fmt.Fprintf(writer, auditEvent, level, i, user, extra, body, received, annotations)
		harness.Check(b.t, err)
		size += written
	}
	harness.Check(b.t, errors.Join(writer.Flush(), file.Close()))
	return file.Name()
}

// auditCaller returns who has made a request. Nodes make 40% of the requests and pods 40%. One legacy token in eight
// shares in 10%. The last 10% each have a new token, which is more than the inventory tells apart.
func (b *bench) auditCaller(request int) (user, extra, annotations string) {
	const credentialID = `"authentication.kubernetes.io/credential-id":`
	caller := request / 10
	namespace := b.namespaces[caller%len(b.namespaces)]
	switch request % 10 {
	case 0, 1, 2, 3:
		node := caller % b.few
		return fmt.Sprint("system:node:worker-", node), fmt.Sprintf(credentialID+`["X509SHA256=%064x"]`, node), ""
	case 4, 5, 6, 7:
		extra = fmt.Sprintf(credentialID+`["JTI=%036d"],"authentication.kubernetes.io/pod-name":["web"]`, caller)
		return accountUser(namespace), extra, ""
	case 8:
		namespace, secret := b.secretName(caller * mixPeriod % b.secrets)
		annotations = fmt.Sprintf(`"authentication.k8s.io/legacy-token":%q,"authentication.k8s.io/legacy-token-manual-secret":%q,`,
			accountUser(namespace), secret)
		return accountUser(namespace), "", annotations
	default:
		return accountUser(namespace), fmt.Sprintf(credentialID+`["JTI=%036d"]`, request), ""
	}
}
