package kubeconfigtemplate

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// repairPolicy slows the conflict with a tool that keeps undoing the content of a request, or deleting the request.
var repairPolicy = loop.RepairPolicy{Burst: 5, Pause: blockedPoll, ForgetAfter: 10 * time.Minute}

// write makes a pair's request, or brings it up to date. It sends nothing if the cache shows that all is in place.
func (c *controller) write(ctx context.Context, p pair, cached situation, st *status) error {
	wantedFor := func(existing request) content {
		argoName := c.argoNameFor(p, cached.target.ClusterName, existing)
		return cached.template.contentFor(p, cached.target.Labels, cached.fleet, argoName)
	}
	if !cached.request.terminating && cached.request.content == wantedFor(cached.request).digest() {
		st.standing = current
		return nil
	}

	secret, existing, err := c.readRequest(ctx, p)
	if err != nil {
		return err
	}
	wanted := wantedFor(existing)
	if existing.content == wanted.digest() {
		st.standing = current
		return nil
	}
	if existing.exists() && !existing.hasOwner {
		// The garbage collector may have orphaned the request before the cache shows why.
		live, err := c.readTemplate(ctx, p.template)
		if err != nil || live.uid != cached.template.uid || live.orphans {
			st.standing = held
			return err
		}
	}
	isRepair := wanted.digest() == st.written
	if isRepair && repairPolicy.Wait(st.repairs, c.clock.Now()) > 0 {
		return obstacle("something keeps changing or deleting the Secret " + p.request().Name +
			": have it leave the Secret alone")
	}

	wanted.putInto(secret, p.template.Name)
	stored, err := c.store(ctx, secret)
	if err != nil {
		return fmt.Errorf("writing the request: %w", renewal.WithoutData(loop.Classify(err), secret, ""))
	}
	st.written = wanted.digest()
	if isRepair {
		st.repairs = repairPolicy.Record(st.repairs, c.clock.Now())
	}
	c.requests.Of(stored.Namespace).RecordWrite(stored)
	if contentIn(stored).digest() != st.written {
		return loop.ErrMutated
	}
	// The watch does not tell of our own write.
	if rivals := c.argoNames.file(p.request(), c.cachedRequest); len(rivals) > 0 {
		c.requestChanged(p.request())
	}
	st.standing = current
	klog.FromContext(ctx).Info("Wrote a request from its template", "created", !existing.exists())
	return nil
}

// readRequest returns the whole of a pair's request, or a new Secret if there is none.
func (c *controller) readRequest(ctx context.Context, p pair) (*corev1.Secret, request, error) {
	name := p.request()
	if len(name.Name) > validation.DNS1123SubdomainMaxLength {
		return nil, request{}, obstacle("its name would be too long: give the template or the target a shorter name")
	}
	secret, err := c.reader.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}, request{}, nil
	}
	if err != nil {
		return nil, request{}, fmt.Errorf("reading the request: %w", loop.ClassifyRead(err))
	}
	existing := summarizeRequest(secret)
	switch {
	case !existing.exists():
		return nil, request{}, obstacle("the Secret " + name.Name + " exists, and is not from this template: " +
			"delete that Secret, or give the template another name")
	case existing.terminating:
		return nil, request{}, obstacle("the Secret " + name.Name + " is being deleted: remove its finalizers")
	}
	return secret, existing, nil
}

func (c *controller) store(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	secrets := c.writer.Secrets(secret.Namespace)
	if secret.UID == "" {
		return secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	}
	return secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
}
