package check

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestNamespacesMustHaveTheCAAndSettle(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publish(f.both(), "kube-system")
		f.expect("namespaces blocked: a", "settle blocked: kube-system")
		time.Sleep(time.Minute)
		f.publish(f.both(), "a")
		time.Sleep(119 * time.Second)
		f.expect("settle blocked: a")
		time.Sleep(2 * time.Second)
		f.publish(f.both(), "born-with-it")
		f.expect()

		replaced := written("a", bundle.ConfigMapName, map[string]string{"ca.crt": f.both()})
		f.Remove(replaced)
		f.Put(replaced)
		f.expect("settle blocked: a")
		replaced.ManagedFields = nil
		f.Put(replaced)
		f.expect("settle unknown: a")
	})
}

func TestFinishAllowsNoOtherCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		other := testcert.NewCA(t, "unrelated").PEM
		f.publish(f.new.PEM+other, "kube-system", "a")
		f.Put(
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "legacy"}, Type: corev1.SecretTypeServiceAccountToken, Data: map[string][]byte{"ca.crt": []byte(f.both())}},
			written("kube-system", "extension-apiserver-authentication", map[string]string{"client-ca-file": f.both(), "requestheader-client-ca-file": other}),
		)
		path := testcert.File(t, kubeconfigWith(f.both()))
		f.question.KubeconfigFiles = []string{path}
		time.Sleep(time.Hour)
		f.expect()

		stillOld := []string{
			"legacy-secrets blocked: a/legacy", "kubeconfig-files blocked: " + path,
			"extension-apiserver-authentication blocked: kube-system/extension-apiserver-authentication, client-ca-file",
		}
		f.question.Before = Finish
		f.expect(append([]string{"namespaces blocked: a kube-system"}, stillOld...)...)
		f.question.OldCA = bundle.Read(f.old.PEM)
		f.expect(stillOld...)
	})
}

func TestWhatCannotBeReadIsNotSafeUnlessIgnored(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		f.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
		f.question.KubeconfigFiles = []string{"absent"}
		f.expect("legacy-secrets unknown: legacy-secrets", "kubeconfig-files unknown: absent",
			"issued-kubeconfigs unknown: issued-kubeconfigs", "stored-kubeconfigs unknown: stored-kubeconfigs")
		f.question.Ignore = append(f.question.Ignore,
			"legacy-secrets", "kubeconfig-files", "issued-kubeconfigs", "stored-kubeconfigs")
		f.expect()
	})
}

func TestTheNewCAMustBeOneCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		first, second := f.new.Intermediate(t, "first").PEM, f.new.Intermediate(t, "second").PEM
		f.publish(f.both()+first+second, "kube-system", "a")
		time.Sleep(time.Hour)
		for _, several := range []string{f.both(), f.new.PEM + first + second} {
			f.question.NewCA = bundle.Read(several)
			f.expect("new-ca blocked: --new-ca")
		}
		f.question.OldCA = bundle.Read(f.old.PEM)
		f.expect()
		f.question.NewCA, f.question.OldCA = bundle.Read(f.both()), bundle.Read(testcert.NewCA(t, "unrelated").PEM)
		f.expect("new-ca blocked: --new-ca")
		f.question.NewCA, f.question.OldCA = bundle.Read(first+f.new.PEM), nil
		f.expect()
	})
}

func TestTheReportSaysWhatItCouldNotHaveSeen(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		expect.Equal(t, "blind spots before the switch", len(f.expect().BlindSpots), 1)
		f.question.Before = Drop
		spots := strings.Join(f.expect().BlindSpots, " ")
		for _, flag := range []string{"--audit-log", "--api-server-addresses"} {
			expect.Equal(t, "names "+flag, strings.Contains(spots, flag), true)
		}
	})
}

func TestWarnings(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		expect.Equal(t, "warnings", f.expect().Warnings, []string{})

		f.question.OldCA = bundle.Read(testcert.NewCA(t, "unrelated").PEM)
		f.expectWarning(f.expect(), "may be the wrong file")

		f.question.Before, f.question.OldCA = Drop, nil
		f.clients.OwnCertificate = []byte(f.old.Client(t, "admin").PEM)
		f.expectWarning(f.expect(), "with which this command runs")
	})
}

func TestTwinsWithoutKeyIdentifiersGetAWarning(t *testing.T) {
	twins := []*x509.Certificate{testcert.NewCA(t, "kubernetes").Certificate, testcert.NewCA(t, "kubernetes").Certificate}
	i := &inspection{}
	i.warnOfTwins(twins)
	expect.Equal(t, "warnings with identifiers", len(i.warnings), 0)
	twins[0].SubjectKeyId, twins[1].SubjectKeyId = nil, nil
	i.warnOfTwins(twins[:1])
	expect.Equal(t, "warnings for one CA", len(i.warnings), 0)
	i.warnOfTwins(twins)
	expect.Equal(t, "warnings", len(i.warnings), 1)
}

func TestAServerMustBeFromTheSigningCA(t *testing.T) {
	root, front := testcert.NewCA(t, "root"), testcert.NewCA(t, "front")
	old, next := root.Intermediate(t, "old"), root.Intermediate(t, "new")
	question := Question{NewCA: bundle.Read(next.PEM + root.PEM)}
	cas := inventory.Authorities{Published: []*x509.Certificate{root.Certificate}}
	i := &inspection{Question: question, now: time.Now(), cas: rotatingCAsOf(question, cas)}
	i.inventory = &inventory.Inventory{CAs: cas}
	statusUnder := func(ca *testcert.Pair, isUnverified bool) Status {
		chain := apiservers.Chain{Certificates: []*x509.Certificate{ca.Server(t).Certificate, ca.Certificate}}
		if item := i.checkChain(chain, isUnverified); item.Problem != "" {
			return statusOf([]Item{item})
		}
		return OK
	}
	expect.Equal(t, "the new CA", statusUnder(next, false), OK)
	expect.Equal(t, "the old CA below the same root", statusUnder(old, false), Blocked)
	expect.Equal(t, "a front beside a server", statusUnder(front, false), OK)
	expect.Equal(t, "a front that hides all servers", statusUnder(front, true), Unknown)
}
