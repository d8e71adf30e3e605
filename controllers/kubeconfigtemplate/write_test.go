package kubeconfigtemplate

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// storedRequest is a stored format. Later releases must take this Secret as it is.
func storedRequest(template *corev1.Secret) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "argocd",
			Name:      "argo.team-a.prod-kubeconfig",
			Labels: map[string]string{
				"credkeeper.dev/kubeconfig-request": "true", "credkeeper.dev/from-template": "argo",
				"team": "platform", "stage": "prod",
			},
			Annotations: map[string]string{
				"credkeeper.dev/target":          "team-a/prod-kubeconfig",
				"credkeeper.dev/service-account": "gitops/argocd",
				"credkeeper.dev/format":          "argocd",
				"credkeeper.dev/restore-label":   "true",
				"credkeeper.dev/template-record": `{"labels":["credkeeper.dev/from-template","credkeeper.dev/kubeconfig-request",` +
					`"stage","team"],"annotations":["credkeeper.dev/format","credkeeper.dev/restore-label",` +
					`"credkeeper.dev/service-account","credkeeper.dev/target"],"keys":["name","project"],` +
					`"fleet":"cluster.x-k8s.io/cluster-name or credkeeper.dev/fleet-target=true"}`,
			},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Secret", Name: "argo", UID: template.UID, Controller: new(true)},
			},
		},
		Data: map[string][]byte{"name": []byte("prod"), "project": []byte("platform")},
	}
}

func TestARequestHasItsStoredFormAndARestartWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		got, want := f.request(forProd), storedRequest(fakeapi.Get(f.API, f.template))
		want.TypeMeta, want.UID, want.ResourceVersion, want.CreationTimestamp = got.TypeMeta, got.UID, got.ResourceVersion, got.CreationTimestamp
		expect.Equal(t, "the request", got, want)
		expect.Equal(t, "current requests", f.count(current), 2)

		f.stop()
		reads := len(f.API.Requests("secrets", "get"))
		f.startAnother()
		testenv.Pass(time.Hour)
		expect.Equal(t, "writes", f.writes(), 2)
		expect.Equal(t, "reads", len(f.API.Requests("secrets", "get")), reads)
		expect.Equal(t, "Events", f.API.Warnings(), nil)
	})
}

func TestLabelsFollowAndWhatOthersAddedStays(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.editRequest(forProd, func(s *corev1.Secret) {
			s.Labels[issued.ArgoCDLabel] = "cluster"
			s.Annotations[issued.ReissueAnnotation] = "leaked"
			s.Data["config"] = []byte("the credential")
		})
		before := f.request(forProd)
		f.prod.Labels["topology.example.com/region"] = "eu"
		f.prod.Labels["cost-centre"] = "not copied"
		f.put(f.prod)
		expect.Equal(t, "the new label", f.request(forProd).Labels["topology.example.com/region"], "eu")
		expect.Equal(t, "labels", len(f.request(forProd).Labels), len(before.Labels)+1)

		delete(f.prod.Labels, "topology.example.com/region")
		f.put(f.prod)
		after := f.request(forProd)
		after.ResourceVersion = before.ResourceVersion
		expect.Equal(t, "the request", after, before)

		f.template.Data = map[string][]byte{"namespaces": []byte("apps")}
		f.put(f.template)
		expect.Equal(t, "the keys", f.request(forProd).Data,
			map[string][]byte{"name": []byte("prod"), "config": []byte("the credential"), "namespaces": []byte("apps")})
	})
}

func TestATargetInjectsNoLabel(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		want := f.request(forProd).Labels
		want["harmless"] = "yes"
		maps.Copy(f.prod.Labels, map[string]string{
			"harmless": "yes", "team": "intruder", issued.RequestLabel: "false", issued.FromTemplateLabel: "other",
			issued.TemplateLabel: "true", targets.Label: "true", tokenrequest.Label: "true", "x.credkeeper.dev/y": "z",
			issued.ArgoCDLabel: "repository", "argoproj.io/x": "y", "app.kubernetes.io/instance": "root",
			"app.kubernetes.io/part-of": "argocd", "reconcile.fluxcd.io/watch": "Enabled", "applyset.kubernetes.io/part-of": "x",
		})
		f.template.Annotations[copyLabelsAnnotation] = "*"
		f.put(f.prod, f.template)
		expect.Equal(t, "the labels", f.request(forProd).Labels, want)
	})
}

func TestAChangeOfFormatLeavesNoOldCredential(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.editRequest(forProd, func(s *corev1.Secret) {
			s.Labels[issued.ArgoCDLabel] = "cluster"
			s.Data["server"], s.Data["config"] = []byte("address"), []byte("the credential")
		})
		delete(f.template.Annotations, issued.FormatAnnotation)
		f.put(f.template)
		expect.Equal(t, "the keys", f.request(forProd).Data, f.template.Data)
		expect.Equal(t, "Argo CD's label", f.request(forProd).Labels[issued.ArgoCDLabel], "")
	})
}

func TestARequestIsRepairedAfterOtherTools(t *testing.T) {
	for name, damage := range map[string]func(*corev1.Secret){
		"argocd cluster set --label":      func(s *corev1.Secret) { s.Labels = nil },
		"argocd cluster set --annotation": func(s *corev1.Secret) { s.Annotations = nil },
		"a restore without owners":        func(s *corev1.Secret) { s.OwnerReferences = nil },
		"a restore with new UIDs":         func(s *corev1.Secret) { s.OwnerReferences[0].UID = "former" },
		"a damaged record":                func(s *corev1.Secret) { s.Annotations[recordAnnotation] = "{" },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				before := f.request(forProd)
				f.editRequest(forProd, damage)
				after := f.request(forProd)
				after.ResourceVersion = before.ResourceVersion
				expect.Equal(t, "the request", after, before)
			})
		})
	}
}

func TestASecretOfSomeoneElsesIsNeverTouched(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		handWritten, owned := secretNamed("argocd", forEdge), storedRequest(f.template)
		handWritten.Labels[issued.RequestLabel] = "true"
		owned.OwnerReferences[0].Kind = "ExternalSecret"
		f.API.Put(handWritten, owned)
		f.start(f.Env.Env)
		expect.Error(t, f.messages("KubeconfigTemplateBlocked"), "argo: ", forEdge+" exists, and is not from this template", forProd)
		expect.Equal(t, "blocked", f.count(blocked), 2)

		f.remove(f.edge, f.template)
		expect.Equal(t, "writes", f.writes(), 0)
		expect.Equal(t, "blocked", f.count(blocked), 0)
	})
}

func TestAFightOverARequestIsSlowedAndReported(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for range 30 {
			f.editRequest(forProd, func(s *corev1.Secret) { s.Labels["stage"] = "other" })
		}
		expect.Equal(t, "writes", f.writes(), 2+int(repairPolicy.Burst))
		expect.Error(t, f.messages("KubeconfigTemplateBlocked"), "keeps changing")

		// A real change does not wait.
		f.prod.Labels["topology.example.com/region"] = "eu"
		f.put(f.prod)
		expect.Equal(t, "the label", f.request(forProd).Labels["stage"], "prod")
		expect.Equal(t, "blocked", f.count(blocked), 0)
	})
}

func TestAdmissionThatAltersARequestIsReported(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if secret, isSecret := r.Object.(*corev1.Secret); isSecret {
				delete(secret.Labels, "stage")
			}
			return nil, nil
		})
		f.start(f.Env.Env)
		expect.Error(t, f.messages("KubeconfigTemplateBlocked"), "mutating admission")
		expect.Equal(t, "blocked", f.count(blocked), 2)
	})
}

func TestATargetThatDoesNotFitIsReported(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for i := range targets.MaxLabels {
			f.prod.Labels[fmt.Sprint("label-", i)] = ""
		}
		f.put(f.prod, labelledTarget("fleet", strings.Repeat("x", 250)))
		expect.Error(t, f.messages("KubeconfigTemplateBlocked"), "over 100 labels", "too long")
		f.expectRequests(forEdge, forProd)
	})
}

func TestClustersOfOneNameDifferInArgoCD(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		argoName := func(request string) string { return string(f.request(request).Data["name"]) }
		secret, namesake := clusterAPITarget("team-b", "prod")
		f.put(secret, namesake)
		f.put(labelledTarget("team-b", "prod"))
		expect.Equal(t, "the first", argoName(forProd), "prod")
		expect.Equal(t, "the second", argoName("argo.team-b.prod-kubeconfig"), "prod.team-b")
		expect.Equal(t, "the third", argoName("argo.team-b.prod"), "argo.team-b.prod")

		f.put(labelledTarget("team-b", "in-cluster"))
		expect.Equal(t, "a cluster with the name of home", argoName("argo.team-b.in-cluster"), "in-cluster.team-b")

		// Two shards may take one name at the same moment.
		f.editRequest("argo.team-b.prod-kubeconfig", func(s *corev1.Secret) { s.Data["name"] = []byte("prod") })
		expect.Equal(t, "the older", argoName(forProd), "prod")
		expect.Equal(t, "the younger", argoName("argo.team-b.prod-kubeconfig"), "prod.team-b")

		f.remove(f.prodSecret, f.prod)
		expect.Equal(t, "a name that is in use", argoName("argo.team-b.prod-kubeconfig"), "prod.team-b")
	})
}

func TestEachRequestHasOneWriterAmongShards(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		const more = 30
		for i := range more {
			f.API.Put(labelledTarget("fleet", fmt.Sprint("edge-", i)))
		}
		f.selection.ShardCount = 2
		f.start(f.Env.Env)
		ofFirst := f.writes()
		expect.Equal(t, "the first shard has written some, but not all", 0 < ofFirst && ofFirst < more, true)
		f.selection.ShardIndex = 1
		f.startAnother()
		expect.Equal(t, "writes", f.writes(), more+2)
		f.remove(f.template)
		expect.Equal(t, "deletions", f.deleted(), more+2)
	})
}

func TestATemplatesReissueDoesNotUndoThatOfOneRequest(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		reissue := func() string { return f.request(forProd).Annotations[issued.ReissueAnnotation] }
		f.template.Annotations[issued.ReissueAnnotation] = "all in May"
		f.put(f.template)
		expect.Equal(t, "the template's", reissue(), "all in May")
		f.editRequest(forProd, func(s *corev1.Secret) { s.Annotations[issued.ReissueAnnotation] = "leaked" })
		f.prod.Labels["topology.example.com/region"] = "eu"
		f.put(f.prod)
		expect.Equal(t, "the request's own", reissue(), "leaked")
		f.template.Annotations[issued.ReissueAnnotation] = "all in June"
		f.put(f.template)
		expect.Equal(t, "the template's next", reissue(), "all in June")
	})
}

func TestAnOrphanGetsNoOwnerFromAStaleCache(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Verb == "get" && r.Name == f.template.Name {
				return nil, apierrors.NewNotFound(corev1.Resource("secrets"), r.Name)
			}
			return nil, nil
		})
		f.editRequest(forProd, func(s *corev1.Secret) { s.OwnerReferences = nil })
		expect.Equal(t, "the owners", f.request(forProd).OwnerReferences, nil)
	})
}

func TestAMissingClusterIsNamed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		forPeople, _ := clusterAPITarget("team-a", "prod-user")
		f.put(forPeople)
		expect.NoError(t, f.messages("WaitingForCluster"))
		alone, _ := clusterAPITarget("team-a", "alone")
		f.put(alone)
		expect.Error(t, f.messages("WaitingForCluster"), "team-a/alone-kubeconfig")
	})
}
