package app

import (
	"context"
	"errors"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/options"
)

func optionsFrom(t *testing.T, args ...string) (*options.Options, *pflag.FlagSet) {
	t.Helper()
	o, sections := options.New()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	for _, section := range sections.FlagSets {
		flags.AddFlagSet(section)
	}
	expect.NoError(t, flags.Parse(args))
	return o, flags
}

// serveCluster returns a fake API server, its address, and the path of a kubeconfig for it.
func serveCluster(t *testing.T) (api *fakeapi.Server, address, kubeconfig string) {
	t.Helper()
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	api = fakeapi.New()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return api, server.URL, testcert.File(t, `{"current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "`+server.URL+`"}}]}`)
}

// witness is a controller that shows where it was built, and whether it is running.
type witness struct {
	server  string
	running atomic.Bool
}

func (w *witness) Run(ctx context.Context) {
	w.running.Store(true)
	<-ctx.Done()
	w.running.Store(false)
}

func (*witness) Ready() error { return nil }
func (*witness) Alive() error { return nil }

func (w *witness) choice(name string, where placement) choice {
	build := func(s site) (controllers.Controller, target.Routes, error) {
		w.server = s.env.Cluster.Server()
		return w, nil, nil
	}
	return choice{row: row{name: name, placement: where, load: withoutInputs(build)}}
}

func TestEachControllerRunsWhereItsRowPlacesIt(t *testing.T) {
	_, homeAddress, homeKubeconfig := serveCluster(t)
	targetAPI, targetAddress, targetKubeconfig := serveCluster(t)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "credkeeper"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       new("another replica"),
			LeaseDurationSeconds: new(int32(3600)),
			RenewTime:            new(metav1.NowMicro()),
		},
	}
	targetAPI.Put(lease)
	o, flags := optionsFrom(t, "--kubeconfig="+homeKubeconfig, "--target-kubeconfig="+targetKubeconfig,
		"--secure-port=0", "--leader-elect-retry-period=20ms")
	var onTarget, onEveryReplica, underLease witness
	choices := []choice{
		onTarget.choice("on-target", onEachTarget),
		onEveryReplica.choice("on-every-replica", atHomeOnEveryReplica),
		underLease.choice("under-lease", atHomeUnderLease),
	}
	running := func() []bool {
		return []bool{onTarget.running.Load(), onEveryReplica.running.Load(), underLease.running.Load()}
	}

	stop := expect.Running(t, func(ctx context.Context) {
		if err := run(ctx, o, choices, flags); err != nil {
			t.Error(err)
		}
	})
	expect.Eventually(t, "the standby has asked for the Lease several times", func() bool {
		return onEveryReplica.running.Load() && len(targetAPI.Requests("leases", "get")) > 3
	})
	expect.Equal(t, "running on a standby", running(), []bool{false, true, false})
	expect.Equal(t, "clusters",
		[]string{onTarget.server, onEveryReplica.server, underLease.server},
		[]string{targetAddress, homeAddress, homeAddress})

	targetAPI.Remove(lease)
	expect.Eventually(t, "all run on the leader", func() bool { return !slices.Contains(running(), false) })
	expect.Equal(t, "controllers named on the Lease",
		fakeapi.Get(targetAPI, lease).Annotations["credkeeper.dev/controllers"], "on-target,under-lease")
	stop()
	expect.Equal(t, "running after the stop", running(), []bool{false, false, false})
}

func TestLoadingAndNarrowingLeaveTheOptionsAsTheFlagsSetThem(t *testing.T) {
	_, _, kubeconfig := serveCluster(t)
	common := []string{
		"--kubeconfig=" + kubeconfig, "--controllers=*,token-requestor,kubeconfig-issuer",
		"--token-requestor-namespaces=a,b", "--kubeconfig-issuer-namespaces=gitops",
	}
	rootCAFile := testcert.File(t, testcert.NewCA(t, "root").PEM)
	for _, last := range []string{"--root-ca-file=" + rootCAFile, "--fleet-namespaces=*"} {
		o, _ := optionsFrom(t, append(common, last)...)
		untouched, _ := optionsFrom(t, append(common, last)...)
		choices, err := choose(o)
		expect.NoError(t, err)
		expect.NoError(t, newProcess(o).buildControllers(t.Context(), choices))

		var loaded []loadedController
		for _, c := range choices {
			if c.placement == onEachTarget {
				loaded = append(loaded, loadedController{row: c.row})
			}
		}
		var names []string
		for _, spec := range specsForMember(loaded, *o, fleet.Settings{Namespace: "b"}) {
			names = append(names, spec.Name)
		}
		expect.Equal(t, "controllers of a target that is confined to a namespace", names, []string{
			"root-ca-certificate-publisher-controller", "token-requestor-controller", "kubeconfig-issuer-controller",
		})
		expect.Equal(t, "changes to the options", cmp.Diff(untouched, o), "")
	}
}

func TestTemplatesNeedAFleetAndAnIssuerThatServesThem(t *testing.T) {
	const both, fleet = "--controllers=kubeconfig-issuer,kubeconfig-template", "--fleet-namespaces=fleet"
	for want, flags := range map[string][]string{
		"--fleet-namespaces is not set":       {both},
		"needs kubeconfig-issuer-controller":  {"--controllers=*,kubeconfig-template", fleet},
		"it needs kubeconfig-template":        {"--controllers=kubeconfig-issuer", fleet, "--kubeconfig-template-namespaces=argocd"},
		`the issuer does not serve "another"`: {both, fleet, "--kubeconfig-template-namespaces=another"},
		`"capi" is unknown`:                   {both, fleet, "--fleet-source=secrets, capi"},
	} {
		o, sections := options.New()
		all := pflag.NewFlagSet("", pflag.ContinueOnError)
		for _, section := range sections.FlagSets {
			all.AddFlagSet(section)
		}
		expect.NoError(t, all.Parse(append(flags, "--kubeconfig-issuer-namespaces=argocd")))
		_, err := choose(o)
		expect.Error(t, errors.Join(err, o.Validate()), want)
	}
}
