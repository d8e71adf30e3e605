// Command bare does the least that any publisher must: it lists the root CA
// ConfigMaps, watches them, and updates each, with no cache and no queue. It
// takes a kubeconfig and a bundle, and runs until it is killed.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	workers  = 16
	selector = "metadata.name=kube-root-ca.crt"
)

func main() { log.Fatal(run(context.Background(), os.Args[1], os.Args[2])) }

func run(ctx context.Context, kubeconfig, bundleFile string) error {
	bundle, readErr := os.ReadFile(bundleFile)
	config, configErr := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err := errors.Join(readErr, configErr); err != nil {
		return err
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	namespaces, version, err := list(ctx, client)
	if err != nil {
		return err
	}
	watcher, err := client.ConfigMaps("").Watch(ctx, metav1.ListOptions{FieldSelector: selector, ResourceVersion: version})
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, watcher.Stop)()
	group.Go(func() error {
		for open := true; open; {
			_, open = <-watcher.ResultChan()
		}
		return errors.New("the watch has ended")
	})
	for worker := range workers {
		group.Go(func() (err error) {
			configMap := &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt", Annotations: map[string]string{"kubernetes.io/description": "The cluster's root CA."}},
				Data:       map[string]string{"ca.crt": string(bundle)},
			}
			for i := worker; i < len(namespaces) && err == nil; i += workers {
				_, err = client.ConfigMaps(namespaces[i]).Update(ctx, configMap, metav1.UpdateOptions{})
			}
			return err
		})
	}
	return group.Wait()
}

func list(ctx context.Context, client corev1client.ConfigMapsGetter) (namespaces []string, version string, err error) {
	options := metav1.ListOptions{FieldSelector: selector, Limit: 500}
	for {
		page, err := client.ConfigMaps("").List(ctx, options)
		if err != nil {
			return nil, "", err
		}
		for _, configMap := range page.Items {
			namespaces = append(namespaces, configMap.Namespace)
		}
		options.Continue = page.Continue
		if page.Continue == "" {
			return namespaces, page.ResourceVersion, nil
		}
	}
}
