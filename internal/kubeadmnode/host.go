package kubeadmnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	certificatesv1client "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/rest"
)

// host is all that a step does to a node besides changing its files. Tests have a host of their own.
type host interface {
	// beforeWrite is called before each write, so that a test can cut the power there.
	beforeWrite() error
	signal(process, syscall.Signal) error
	systemctl(ctx context.Context, args ...string) error
	// get sends a request to an API server or to etcd, and fails unless that succeeds.
	get(ctx context.Context, config *rest.Config, path string) error
	// post calls a method of etcd that takes no arguments.
	post(ctx context.Context, config *rest.Config, path string) (io.ReadCloser, error)
	csrs(*rest.Config) (certificatesv1client.CertificateSigningRequestInterface, error)
}

// realHost is the machine whose file system is at root.
type realHost struct{ root rootDir }

func (realHost) beforeWrite() error { return nil }

func (realHost) signal(target process, signal syscall.Signal) error {
	// The number is from the node's /proc. In another PID namespace it would be some other process.
	stat, _ := fs.ReadFile(os.DirFS(procDir), path.Join(strconv.Itoa(target.pid), "stat"))
	name, sinceBoot, err := parseStat(string(stat))
	if err != nil || name != target.name || sinceBoot != target.sinceBoot {
		return fmt.Errorf("%s (PID %d) is not a process that this command can see: "+
			"run it on the node itself, or in a pod with hostPID", target.name, target.pid)
	}
	running, err := os.FindProcess(target.pid)
	if err == nil {
		err = running.Signal(signal)
	}
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}

func (h realHost) systemctl(ctx context.Context, args ...string) error {
	places := []string{"/usr/bin/systemctl", "/bin/systemctl"}
	at := slices.IndexFunc(places, h.root.mayExist)
	if at < 0 {
		return errors.New("the node runs systemd, but has no /usr/bin/systemctl")
	}
	command := exec.CommandContext(ctx, places[at], args...)
	command.Dir = "/"
	command.SysProcAttr = inRoot(string(h.root))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// get uses a new connection, since one that is open proves nothing about trust.
func (realHost) get(ctx context.Context, config *rest.Config, path string) error {
	client, err := certificatesv1client.NewForConfig(unshared(config))
	if err != nil {
		return err
	}
	return client.RESTClient().Get().AbsPath(path).Do(ctx).Error()
}

func (realHost) post(ctx context.Context, config *rest.Config, path string) (io.ReadCloser, error) {
	config = unshared(config)
	config.Timeout = 0 // A snapshot takes as long as it is large.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := certificatesv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.RESTClient().Post().AbsPath(path).Body([]byte("{}")).Stream(ctx)
}

func (realHost) csrs(config *rest.Config) (certificatesv1client.CertificateSigningRequestInterface, error) {
	client, err := certificatesv1client.NewForConfig(unshared(config))
	if err != nil {
		return nil, err
	}
	return client.CertificateSigningRequests(), nil
}

// unshared returns a configuration for which client-go makes a transport of its own, as it does for any with a dialer.
func unshared(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Dial = (&net.Dialer{}).DialContext
	config.Timeout = requestTimeout
	return config
}

const requestTimeout = 15 * time.Second
