package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// Of every mixPeriod Secrets, the first legacyShare are legacy tokens.
const mixPeriod, legacyShare = 20, 8

// inventory measures the command with a large audit log, with many Secrets, and with both.
func (b *bench) inventory() {
	periods := max(1, (b.secrets+mixPeriod-1)/mixPeriod)
	b.secrets = periods * mixPeriod
	b.growTo(b.few, b.newBundle(0))
	withLog := "--audit-log=" + b.writeAuditLog()
	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		found := b.runInventory(who, auditLogSeconds, auditLogMemory, withLog)
		harness.Check(b.t, harness.AtLeast(found.used, 1))
	})

	b.createSecretMix()
	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		found := b.runInventory(who, secretsSeconds, secretsMemory)
		harness.Check(b.t, harness.Equal(found.byKind["legacy-token"], legacyShare*periods))
		harness.Check(b.t, harness.AtLeast(found.byKind["client-certificate"], periods))

		found = b.runInventory(who, bothSeconds, bothMemory, withLog)
		harness.Check(b.t, harness.Equal(found.byKind["legacy-token"], legacyShare*periods))
		harness.Check(b.t, harness.AtLeast(found.used, 1))
	})
}

// createSecretMix fills the cluster as one that is older than Kubernetes 1.24, when each account got a legacy token.
// Of the Secrets 40% are such tokens, 5% kubeconfigs for this cluster, 5% kubeconfigs for another, 10% certificates
// of another CA, 5% Helm releases of 8 KB, and 35% passwords.
func (b *bench) createSecretMix() {
	core, otherCA := b.client.CoreV1(), harness.NewCA(b.t, "another cluster's")
	accounts := make([]*corev1.ServiceAccount, len(b.namespaces))
	b.load(len(accounts), func(ctx context.Context, i int) (err error) {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: benchAccount}}
		accounts[i], err = core.ServiceAccounts(b.namespaces[i]).Create(ctx, account, metav1.CreateOptions{})
		return err
	})
	tokenHeader, _, _ := strings.Cut(b.cluster.Token(b.t, b.namespaces[0], benchAccount), ".")
	certificate, key := otherCA.Issue(b.t, "shop.example")
	ownKubeconfig := harness.KubeconfigData(b.t, b.cluster.User(b.t, "deployer"))
	otherKubeconfig := harness.KubeconfigData(b.t, &rest.Config{
		Host:            "https://other.invalid",
		TLSClientConfig: rest.TLSClientConfig{CAData: otherCA.PEM, CertData: certificate, KeyData: key},
	})

	b.load(b.secrets, func(ctx context.Context, i int) error {
		namespace, name := b.secretName(i)
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		switch place := i%mixPeriod - legacyShare; {
		case place < 0:
			secret = b.legacySecret(name, accounts[i/mixPeriod%len(accounts)], tokenHeader)
		case place == 0:
			secret.Data = map[string][]byte{"kubeconfig": ownKubeconfig}
		case place == 1:
			secret.Data = map[string][]byte{"kubeconfig": otherKubeconfig}
		case place <= 3:
			secret.Type = corev1.SecretTypeTLS
			secret.Data = map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key}
		case place == 4:
			secret.Type = "helm.sh/release.v1"
			secret.StringData = map[string]string{"release": randomBase64(6000)}
		default:
			secret.StringData = map[string]string{"username": name, "password": rand.Text()}
		}
		_, err := core.Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		return err
	})
}

// benchAccount is the name of the ServiceAccount in each namespace.
const benchAccount = "application"

func (b *bench) secretName(number int) (namespace, name string) {
	return b.namespaces[number/mixPeriod%len(b.namespaces)], fmt.Sprintf("application-secret-%05d", number)
}

// legacySecret returns a Secret as KCM fills it, but with a random signature, which the inventory does not verify.
func (b *bench) legacySecret(name string, account *corev1.ServiceAccount, tokenHeader string) *corev1.Secret {
	const prefix = "kubernetes.io/serviceaccount/"
	claims, _ := json.Marshal(map[string]string{ // A map of strings cannot fail.
		"iss":                           "kubernetes/serviceaccount",
		"sub":                           accountUser(account.Namespace),
		prefix + "namespace":            account.Namespace,
		prefix + "secret.name":          name,
		prefix + "service-account.name": account.Name,
		prefix + "service-account.uid":  string(account.UID),
	})
	secret := harness.LegacySecret(account.Namespace, name, account.Name)
	secret.Annotations[corev1.ServiceAccountUIDKey] = string(account.UID)
	secret.StringData = map[string]string{
		corev1.ServiceAccountTokenKey:     tokenHeader + "." + base64.RawURLEncoding.EncodeToString(claims) + "." + randomBase64(256),
		corev1.ServiceAccountRootCAKey:    string(b.cluster.CA.PEM),
		corev1.ServiceAccountNamespaceKey: account.Namespace,
	}
	return secret
}

func accountUser(namespace string) string {
	return "system:serviceaccount:" + namespace + ":" + benchAccount
}

func randomBase64(size int) string {
	random := make([]byte, size)
	_, _ = rand.Read(random) // It never fails.
	return base64.RawURLEncoding.EncodeToString(random)
}

// inventoryCounts counts the credentials that an inventory lists, and those of them with a last use.
type inventoryCounts struct {
	byKind map[string]int
	used   int
}

// runInventory runs the command once, and records its time and its peak memory.
func (b *bench) runInventory(who contestant, timeWork, memoryWork string, flags ...string) inventoryCounts {
	args := append([]string{"inventory", "--output=json", "--kubeconfig=" + harness.Kubeconfig(b.t, b.cluster.Admin(b.t))}, flags...)
	command := exec.CommandContext(b.t.Context(), b.copyOf(harness.Binary(b.t)), args...)
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	started := time.Now()
	harness.Check(b.t, command.Start())
	peak := peakMiBAtExit(b.t, command.Process.Pid)
	err := command.Wait()
	if err != nil {
		b.t.Fatalf("inventory: %v\n%s", err, &stderr)
	}
	b.record(timeWork, who, time.Since(started).Seconds())
	b.record(memoryWork, who, peak)

	var output struct {
		Credentials []struct{ Kind, LastUsed string }
	}
	harness.Check(b.t, json.Unmarshal(stdout.Bytes(), &output))
	counts := inventoryCounts{byKind: map[string]int{}}
	for _, credential := range output.Credentials {
		counts.byKind[credential.Kind]++
		if credential.LastUsed != "" {
			counts.used++
		}
	}
	return counts
}

// peakMiBAtExit follows a child until it has exited, and returns the last peak that it showed. This covers the time
// in which the child prints. The child's rusage would include our own memory.
func peakMiBAtExit(t harness.T, pid int) (peak float64) {
	for {
		_, rest, isRunning := strings.Cut(readProc(t, pid, "status"), "VmHWM:")
		if !isRunning {
			return peak
		}
		peak = number(t, strings.Fields(rest)[0]) / 1024
		time.Sleep(5 * time.Millisecond)
	}
}
