package rootca

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/controllers/internal/refusal"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

var errLeftAlone = errors.New("the ClusterTrustBundle differs, and may not be overwritten now")

// trustBundle keeps the published certificates in a ClusterTrustBundle, in
// whichever version the server has.
type trustBundle struct {
	publisher *publisher
	worker    *loop.Loop[string]
	// The rest belongs to the one worker.
	contest   contest
	contested string // the content for which contest counts
	watched   schema.GroupVersionResource
	problem   string
}

func newTrustBundle(env controllers.Env, p *publisher, name string) (t *trustBundle, err error) {
	t = &trustBundle{publisher: p}
	t.worker, err = loop.New(env, loop.Config[string]{
		Name:      Name + "/trust-bundle",
		Workers:   1,
		Informers: p.informers(),
		Keys:      func() []string { return []string{name} },
		Sync:      t.sync,
		Reset:     func() { t.contested, t.problem = "", "" },
	})
	return t, err
}

func (t *trustBundle) sync(ctx context.Context, name string) (time.Duration, error) {
	todo, err := t.publisher.plan(ctx)
	if err != nil || todo.bundle == nil {
		return 0, err
	}
	content := anchors(todo.bundle)
	if content == "" {
		t.report(ctx, "The root CA has no certificate that is marked as a CA, and a ClusterTrustBundle takes no other. Add one to the bundle.")
		return 0, nil
	}

	if content != t.contested {
		t.contest, t.contested = contest{}, content
	}
	wait := t.contest.wait(t.publisher.clock.Now())
	switch err := t.keep(ctx, name, content, wait == 0 && todo.authority != createOnly); {
	case meta.IsNoMatchError(err):
		t.report(ctx, "The API server does not serve ClusterTrustBundles. Enable that API, and the bundle follows within about a minute.")
		return recheckBlocked, nil
	case errors.Is(err, errLeftAlone) && wait > 0:
		t.report(ctx, "Another writer keeps changing the ClusterTrustBundle, so its repairs are slowed down. Find it in the object's managedFields, and stop it.")
		return wait, nil
	case errors.Is(err, errLeftAlone): // until the rollout allows it
	case refusal.Is(err):
		t.report(ctx, fmt.Sprintf("Cannot keep the ClusterTrustBundle until this is lifted: %v", err))
		return recheckBlocked, nil
	case err != nil:
		return 0, err
	}
	if wait == 0 {
		t.problem = ""
	}
	return 0, nil
}

func (t *trustBundle) report(ctx context.Context, problem string) {
	if problem != t.problem {
		t.problem = problem
		t.publisher.cluster.WarnOfProcess(ctx, "ClusterTrustBundleBlocked", problem)
	}
}

func (t *trustBundle) keep(ctx context.Context, name, content string, mayOverwrite bool) error {
	target, kind := t.publisher.cluster, schema.GroupKind{Group: "certificates.k8s.io", Kind: "ClusterTrustBundle"}
	client, mapping, err := target.Resource(ctx, kind)
	if err != nil {
		return err
	}
	if err := t.watch(mapping.Resource, name); err != nil {
		return err
	}

	object, err := client.Get(ctx, name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		object = &unstructured.Unstructured{}
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		object.SetName(name)
	} else if err != nil {
		return err
	}
	if held, _, _ := unstructured.NestedString(object.Object, "spec", "trustBundle"); held == content {
		return nil
	}
	if !missing && !mayOverwrite {
		return errLeftAlone
	}
	if err := unstructured.SetNestedField(object.Object, content, "spec", "trustBundle"); err != nil {
		return err
	}
	if missing {
		_, err = client.Create(ctx, object, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	} else if _, err = client.Update(ctx, object, metav1.UpdateOptions{FieldManager: cluster.FieldManager}); err == nil {
		t.contest = t.contest.overwritten(t.publisher.clock.Now())
	}
	if missing && apierrors.IsNotFound(err) {
		// An upgrade has removed this version. Asking for the final one renews the mapper.
		_, _, _ = target.Resource(ctx, kind, "v1")
	}
	if err == nil {
		klog.FromContext(ctx).Info("Published the root CA as a ClusterTrustBundle", "name", name, "version", mapping.Resource.Version)
	}
	return err
}

// watch has edits repaired. It can start only once the version is known.
func (t *trustBundle) watch(resource schema.GroupVersionResource, name string) error {
	if resource == t.watched {
		return nil
	}
	informer, err := cluster.Watch(t.publisher.cluster, cluster.Scope{Resource: resource, FieldSelector: "metadata.name=" + name},
		func(*metav1.PartialObjectMetadata) struct{} { return struct{}{} })
	if err == nil {
		informer.OnChange(func(cache.ObjectName) { t.worker.Add(name) })
		t.watched = resource
	}
	return err
}

// anchors returns what the API accepts of a bundle: CAs only, each once, and no text.
func anchors(b *bundle.Bundle) string {
	var content []byte
	for _, certificate := range b.Certificates {
		if certificate.IsCA {
			content = append(content, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
		}
	}
	return string(content)
}
