package check

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func TestFrontProxyAtEachStep(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.question.Kind, f.question.OldCA, f.question.Ignore = nodestep.FrontProxyCA, bundle.Read(f.old.PEM), nil
		f.question.APIServices = []string{"metrics", "deleted"}
		publish := func(cas string) {
			f.Put(written("kube-system", inventory.AuthenticationConfigMap, map[string]string{inventory.FrontProxyCAKey: cas}))
		}
		var answer error
		f.Intercept(func(request fakeapi.Request) (runtime.Object, error) {
			const service = `"spec": {"group": "g", "version": "v", "service": {"namespace": "a", "name": "metrics"}}`
			switch request.Resource {
			case "apiservices":
				return &runtime.Unknown{ContentType: runtime.ContentTypeJSON, Raw: []byte(`{"items": [` +
					`{"metadata": {"name": "metrics"}, ` + service + `}, {"metadata": {"name": "was-broken"}, ` + service + `}]}`)}, nil
			case "":
				return &runtime.Unknown{ContentType: runtime.ContentTypeJSON, Raw: []byte("{}")}, answer
			}
			return nil, nil
		})
		publish(f.old.PEM)
		time.Sleep(time.Hour)
		f.expect("extension-apiserver-authentication blocked: " + frontProxyCAs)
		publish(f.both())
		f.expect("settle blocked: " + frontProxyCAs)
		time.Sleep(3 * time.Minute)
		f.expect()

		f.question.Before = Drop
		report := f.report("cp1", f.both(), f.new)
		report.Files = []nodereport.File{{Path: "/proxy.crt", Changed: time.Now(), Flags: []string{"proxy-client-cert-file"}}}
		f.Put(f.reporting(report))
		f.expect("settle blocked: cp1, /proxy.crt")
		time.Sleep(2 * time.Minute)
		answer = apierrors.NewUnauthorized("")
		f.expectText(f.expect("api-services blocked: metrics through "+server), "api-services", "401", "a/metrics")

		answer, f.question.Before = nil, Finish
		f.expect("extension-apiserver-authentication blocked: " + frontProxyCAs)
		publish(f.new.PEM)
		f.expect()
	})
}
