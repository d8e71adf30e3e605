package kubeconfigissuer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

var (
	requestNames      = []string{"edge", "bystander"}
	accountNamespaces = []string{"apps", "more"}
)

// edit is one thing that a user does, or that happens to the issuer.
type edit struct {
	Kind, Request, Namespace, Consent string
	// Pause follows the edit. With none, the next edit meets the issuer at work.
	Pause time.Duration
}

var edits = rapid.Custom(func(t *rapid.T) edit {
	kinds := []string{"ask", "ask", "delete", "restore", "unlabel", "consent", "consent", "delete anchors", "new term"}
	kinds = append(kinds, "reissue")
	return edit{
		Kind:      rapid.SampledFrom(kinds).Draw(t, "kind"),
		Request:   rapid.SampledFrom(requestNames).Draw(t, "request"),
		Namespace: rapid.SampledFrom(accountNamespaces).Draw(t, "namespace"),
		Consent:   rapid.SampledFrom([]string{"gitops/*", "gitops/edge", "gitops/bystander", ""}).Draw(t, "consent"),
		Pause:     rapid.SampledFrom([]time.Duration{0, time.Millisecond, time.Second}).Draw(t, "pause"),
	}
})

func deployerIn(namespace, consent string) *corev1.ServiceAccount {
	account := deployer(consent)
	account.Namespace = namespace
	return account
}

func (f *fixture) apply(e edit) {
	stored := fakeapi.Get(f.home.API, asking(e.Request))
	switch {
	case e.Kind == "ask":
		if stored == nil {
			stored = asking(e.Request)
		}
		stored.Labels = asking(e.Request).Labels
		stored.Annotations[tokenrequest.AccountAnnotation] = e.Namespace + "/deployer"
		f.home.API.Put(stored)
	case e.Kind == "consent":
		f.target.API.Put(deployerIn(e.Namespace, e.Consent))
	case e.Kind == "delete anchors":
		for _, anchor := range f.anchorsIn(e.Namespace) {
			f.target.API.Remove(&anchor)
		}
	case e.Kind == "new term":
		f.stop()
		f.stop = expect.Running(f.t, f.controller.Run)
	case stored == nil:
	case e.Kind == "reissue":
		stored.Annotations[issued.ReissueAnnotation] = e.Namespace
		f.home.API.Put(stored)
	case e.Kind == "unlabel":
		stored.Labels = nil
		f.home.API.Put(stored)
	default:
		f.home.API.Remove(stored)
		if e.Kind == "restore" {
			f.home.API.Put(stored)
		}
	}
	if e.Pause > 0 {
		testenv.Pass(e.Pause)
	}
}

func (f *fixture) anchorsIn(namespace string) []corev1.Secret {
	client, err := corev1client.NewForConfig(f.target.API.Config())
	expect.NoError(f.t, err)
	anchors, err := client.Secrets(namespace).List(f.t.Context(), metav1.ListOptions{})
	expect.NoError(f.t, err)
	return anchors.Items
}

// consents reads an account's consent from the server, apart from the code under test.
func (f *fixture) consents(namespace, request string) bool {
	account := fakeapi.Get(f.target.API, deployerIn(namespace, ""))
	if account == nil {
		return false
	}
	allowed := strings.Split(account.Annotations[issued.ConsentAnnotation], ", ")
	return slices.Contains(allowed, "gitops/*") || slices.Contains(allowed, "gitops/"+request)
}

// flaw says what is wrong with the anchors and the tokens once the issuer has come to rest, or returns "".
func (f *fixture) flaw() string {
	anchors := slices.Concat(f.anchorsIn("apps"), f.anchorsIn("more"))
	// holdsTokenOf goes by the fake target's tokens, which end with the UID of their anchor.
	holdsTokenOf := func(request *corev1.Secret, anchor corev1.Secret) bool {
		config, err := clientcmd.RESTConfigFromKubeConfig(request.Data["kubeconfig"])
		return err == nil && strings.HasSuffix(config.BearerToken, string(anchor.UID))
	}
	for _, anchor := range anchors {
		name := issued.AnchorOf(&anchor).Request.Name
		request := fakeapi.Get(f.home.API, asking(name))
		switch {
		case request == nil || request.Labels[issued.RequestLabel] == "":
			return "an anchor is left of " + name + ", which asks for nothing"
		case !f.consents(anchor.Namespace, name):
			return "an anchor is left of " + name + ", which has no consent"
		}
	}
	for _, name := range requestNames {
		request := fakeapi.Get(f.home.API, asking(name))
		if request == nil || request.Labels[issued.RequestLabel] == "" {
			continue
		}
		namespace, _, _ := strings.Cut(request.Annotations[tokenrequest.AccountAnnotation], "/")
		own := slices.DeleteFunc(slices.Clone(anchors), func(anchor corev1.Secret) bool {
			return issued.AnchorOf(&anchor).Request.Name != name
		})
		works := len(own) == 1 && own[0].Namespace == namespace && holdsTokenOf(request, own[0])
		if f.consents(namespace, name) && !works {
			return fmt.Sprintf("%s has consent and %d anchors, and not one token that works", name, len(own))
		}
	}
	return ""
}

func TestPropertyExactlyTheRequestsWithConsentEndWithATokenThatWorks(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		history := rapid.SliceOfN(edits, 1, 10).Draw(rt, "edits")
		options := cluster.Options{DisableCache: rapid.Bool().Draw(rt, "cache disabled")}
		var flaw string
		testenv.RunWith(t, options, func(t *testing.T, target *testenv.Env) {
			f := newFixture(t, target)
			f.build()
			for _, e := range history {
				f.apply(e)
			}
			testenv.Pass(time.Minute)
			flaw = f.flaw()
		})
		if flaw != "" {
			rt.Fatal(flaw)
		}
	})
}
