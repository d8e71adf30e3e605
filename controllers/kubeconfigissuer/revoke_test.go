package kubeconfigissuer

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func TestRevokesOneAlone(t *testing.T) {
	for name, change := range map[string]func(*fixture){
		"request deleted":   func(f *fixture) { f.home.API.Remove(f.secret()) },
		"request recreated": func(f *fixture) { f.home.API.Remove(f.secret()); f.home.API.Put(asking("edge")) },
		"request restored":  func(f *fixture) { backup := f.secret(); f.home.API.Remove(backup); f.home.API.Put(backup) },
		"label removed":     func(f *fixture) { f.edit(func(s *corev1.Secret) { s.Labels = nil }) },
		"consent withdrawn": func(f *fixture) { f.target.API.Put(deployer("gitops/bystander")) },
		"another account": func(f *fixture) {
			other := deployer("gitops/*")
			other.Namespace = "more"
			f.target.API.Put(other)
			f.annotate(tokenrequest.AccountAnnotation, "more/deployer")
		},
	} {
		for when, betweenTerms := range map[string]bool{"in a term": false, "between terms": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				run(t, func(t *testing.T, f *fixture) {
					if betweenTerms {
						f.stop()
						change(f)
						f.start()
					} else {
						change(f)
					}
					testenv.Pass(recheckStale)
					expect.Equal(t, "anchors left", []bool{f.exists(f.edge), f.exists(f.bystander)}, []bool{false, true})
				})
			})
		}
	}
}

var errOfProxy = apierrors.NewGenericServerResponse(http.StatusNotFound, "get", corev1.Resource("secrets"), "", "", 0, true)

func TestRevokesOnceTheTargetTakesTheDeletion(t *testing.T) {
	for _, failure := range []error{apierrors.NewServiceUnavailable("away"), errOfProxy} {
		run(t, func(t *testing.T, f *fixture) {
			f.target.API.Fail("delete", "secrets", failure)
			f.home.API.Remove(f.secret())
			testenv.Pass(time.Hour)
			expect.Equal(t, "anchor while it fails", f.exists(f.edge), true)
			f.target.API.Intercept(f.grant)
			testenv.Pass(45 * time.Second) // The server may remember a token for 10 s more.
			expect.Equal(t, "anchor afterwards", f.exists(f.edge), false)
		})
	}
}

func TestKeepsTheAnchorOfATargetWhoseOwnRenewalIsOff(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		own := issued.AnchorOf(f.edge)
		own.Target = own.Request.String()
		f.edit(func(s *corev1.Secret) { s.Labels, s.Annotations[issued.AnchorAnnotation] = nil, own.Name().String() })
		f.target.API.Put(own.Secret())
		testenv.Pass(time.Minute)
		expect.Equal(t, "kept", fakeapi.Get(f.target.API, own.Secret()) != nil, true)
	})
}

func TestRevokesNothingOnAStaleOrFailedRead(t *testing.T) {
	for name, failure := range map[string]error{
		"only the cache lacks it": nil,
		"home fails":              apierrors.NewInternalError(errors.New("away")),
		"home forbids":            apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")),
		"a proxy answers 404":     errOfProxy,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				f.home.API.SilenceWatches()
				f.home.API.Put(asking("unseen"))
				f.target.API.Put(deployer("gitops/*"))
				unseen := fakeapi.Get(f.home.API, asking("unseen"))
				if failure != nil {
					f.home.API.Remove(unseen)
					f.home.API.Fail("get", "secrets", failure)
				}
				a := issued.AnchorOf(f.edge)
				a.Request.Name, a.RequestUID = "unseen", unseen.UID
				f.target.API.Put(a.Secret())
				testenv.Pass(time.Minute)
				expect.Equal(t, "asked home", len(f.home.API.Requests("secrets", "get")) > 2, true)
				expect.Equal(t, "deletions", len(f.target.API.Requests("secrets", "delete")), 0)
			})
		})
	}
}

func TestLeavesAnchorsThatItDidNotMake(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		orphan := issued.AnchorOf(f.edge)
		orphan.Request.Name = "gone"
		otherHome, otherInstallation, renamed := orphan, orphan, orphan.Secret()
		otherHome.Home, otherInstallation.Request.Namespace, renamed.Name = "another", "elsewhere", "database-password"
		f.target.API.Put(deployer("gitops/*,elsewhere/*"))
		f.target.API.Put(otherHome.Secret(), otherInstallation.Secret(), renamed, orphan.Secret())
		testenv.Pass(time.Minute)
		deletions := f.target.API.Requests("secrets", "delete")
		expect.Equal(t, "deletions", len(deletions), 1)
		expect.Equal(t, "deleted", deletions[0].Name, orphan.Name().Name)

		f.target.API.Put(deployer("gitops/edge"))
		testenv.Pass(time.Second)
		var left []bool
		for _, s := range []*corev1.Secret{otherHome.Secret(), otherInstallation.Secret(), renamed, f.edge} {
			left = append(left, fakeapi.Get(f.target.API, s) != nil)
		}
		expect.Equal(t, "left once the account no longer consents", left, []bool{false, false, true, true})
	})
}

func TestAHealthyAnchorCostsNoRequest(t *testing.T) {
	longList := strings.Repeat("other/name,", 1000) + "gitops/*"
	for _, consent := range []string{"gitops/*", longList} {
		run(t, func(t *testing.T, f *fixture) {
			f.target.API.Put(deployer(consent))
			testenv.Pass(time.Minute)
			reads := func() int {
				return len(f.target.API.Requests("secrets", "get")) + len(f.target.API.Requests("serviceaccounts", "get"))
			}
			before := reads()
			testenv.Pass(10 * time.Minute)
			expect.Equal(t, "reads in ten minutes", reads()-before, 0)

			f.target.API.Put(deployer(""))
			testenv.Pass(time.Second)
			expect.Equal(t, "anchor once consent is withdrawn", f.exists(f.edge), false)
		})
	}
}

func TestADeletedAnchorSyncsOnlyItsOwnRequest(t *testing.T) {
	const others = 20
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.Put(deployer("gitops/*"))
		for i := range others {
			f.home.API.Put(asking(fmt.Sprint("other-", i)))
		}
		testenv.Pass(time.Minute)
		syncs := func() float64 {
			return f.target.Metric(`credkeeper_controller_syncs_total{controller="` + Name + `",result="success"}`)
		}
		before := syncs()
		f.target.API.Remove(f.edge)
		testenv.Pass(time.Second)
		expect.Equal(t, "has a new anchor", f.anchorOf("edge").UID != f.edge.UID, true)
		// The watch may deliver the new anchor before the reply to its creation does, which costs a second sync.
		if more := syncs() - before; more > 2 {
			t.Errorf("%v requests were synced", more)
		}
	})
}

func TestADeletedRequestIsRevokedWhileItsAccountCannotBeRead(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.Fail("get", "serviceaccounts", apierrors.NewServiceUnavailable("away"))
		f.home.API.Remove(f.secret())
		testenv.Pass(time.Second)
		expect.Equal(t, "anchor", f.exists(f.edge), false)
	})
}

func TestOneNamespacesRevocationsHoldUpNoOthers(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.Put(deployer("gitops/*, hung/*"))
		noisy := make([]*corev1.Secret, 10)
		for i := range noisy {
			noisy[i] = asking(fmt.Sprint("noisy-", i))
			noisy[i].Namespace = "hung"
			f.home.API.Put(noisy[i])
		}
		testenv.Pass(time.Second)
		f.home.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Namespace == "hung" && r.Verb == "get" {
				time.Sleep(5 * time.Second)
			}
			return nil, nil
		})
		for _, request := range noisy {
			f.home.API.Remove(request)
		}
		testenv.Pass(time.Second)
		f.home.API.Remove(asking("edge"))
		testenv.Pass(time.Second)
		expect.Equal(t, "the other namespace's anchor exists", f.exists(f.edge), false)
		testenv.Pass(time.Minute)
	})
}
