package inventory

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/credkeeper/credkeeper/internal/paging"
)

// caBundleField is a place where the API has a caBundle, by which the API server verifies another server.
type caBundleField struct {
	group, resource string
	// inEach names a list. If it is set, path is within each item of that list.
	inEach string
	path   []string
}

var caBundleFields = []caBundleField{
	{"admissionregistration.k8s.io", "validatingwebhookconfigurations", "webhooks", []string{"clientConfig"}},
	{"admissionregistration.k8s.io", "mutatingwebhookconfigurations", "webhooks", []string{"clientConfig"}},
	{"apiregistration.k8s.io", "apiservices", "", []string{"spec"}},
	{
		"apiextensions.k8s.io", "customresourcedefinitions", "",
		[]string{"spec", "conversion", "webhook", "clientConfig"},
	},
}

// readCABundles adds each caBundle that holds one of the cluster's CAs.
func (inv *Inventory) readCABundles(ctx context.Context) error {
	client, err := dynamic.NewForConfig(inv.clients.Config)
	if err != nil {
		return err
	}
	var errs []error
	for _, field := range caBundleFields {
		resource := schema.GroupVersionResource{Group: field.group, Version: "v1", Resource: field.resource}
		_, err := paging.Each(ctx, client.Resource(resource).List, metav1.ListOptions{},
			func(object *unstructured.Unstructured) { inv.addCABundles(field, object) })
		if !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (inv *Inventory) addCABundles(field caBundleField, object *unstructured.Unstructured) {
	add := func(location string, within *unstructured.Unstructured) {
		encoded, _, _ := unstructured.NestedString(within.Object, slices.Concat(field.path, []string{"caBundle"})...)
		content, _ := base64.StdEncoding.DecodeString(encoded) // The API server has checked it.
		if trusted := inv.scanner.readBundle(content); trusted != nil && inv.holdsOwnCA(trusted) {
			store := TrustStore{Source: CABundles, Location: location, Trusts: trusted}
			inv.TrustStores = append(inv.TrustStores, store)
		}
	}
	location := field.resource + "/" + object.GetName()
	if field.inEach == "" {
		add(location, object)
		return
	}
	items, _, _ := unstructured.NestedSlice(object.Object, field.inEach)
	for _, item := range items {
		if content, isObject := item.(map[string]any); isObject {
			name, _, _ := unstructured.NestedString(content, "name")
			add(location+", "+name, &unstructured.Unstructured{Object: content})
		}
	}
}
