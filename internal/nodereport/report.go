// Package nodereport defines what `credkeeper node report` finds on a node, and how a Node's annotation stores it.
// A report holds only public facts: never a key or a token.
package nodereport

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/certfacts"
)

// Annotation holds a Report as JSON. Its name and its content are in users' clusters, so fields may only be added.
const Annotation = "credkeeper.dev/report"

// Version is the value of Report.Version that this release writes and reads.
const Version = 1

// Report is what one node's files and processes show. Its times are by the node's clock, except for Published.
type Report struct {
	Version int `json:"version"`
	// Node is the name of the Node.
	Node string `json:"node"`
	// Taken is when the files were read.
	Taken time.Time `json:"taken"`
	// Published is the API server's time at the moment Taken. It is zero in a report that was only printed.
	Published time.Time `json:"published,omitzero"`

	Files      []File    `json:"files"`
	Kubelet    Process   `json:"kubelet"`
	StaticPods []Process `json:"staticPods,omitempty"`
	// Unreadable names what the report lacks.
	Unreadable []Failure `json:"unreadable,omitempty"`

	// CAKey identifies the private key in pki/ca.key, as a CA's Key does. It is empty on a node without that file.
	CAKey string `json:"caKey,omitempty"`
	// Roots has the other root credentials whose private keys are on the node, by the name of their rotation.
	Roots map[string]Root `json:"roots,omitempty"`
	// PodTokens sums up the tokens that the kubelet has given its running pods.
	PodTokens []PodTokens `json:"podTokens,omitempty"`
	// EtcdSnapshots are the paths of the snapshots that rotations have taken.
	EtcdSnapshots []string `json:"etcdSnapshots,omitempty"`
	// Step is set in the report that a step publishes at its end.
	Step *Step `json:"step,omitempty"`
	// Rotation is set while a rotation keeps files on the node.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// Step is the outcome of `credkeeper node step`. The files do not show it, since a step also proves what it has done.
type Step struct {
	Name   string `json:"name"`
	Failed bool   `json:"failed,omitempty"`
}

// Root is the public half of a root credential.
type Root struct {
	// Key is the SHA-256 of the public key.
	Key string `json:"key"`
	// Public is the CA's certificate, or the bare key, in DER. It is empty if the node lacks that certificate.
	Public []byte `json:"public,omitempty"`
}

// PodTokens are the tokens that one key has signed.
type PodTokens struct {
	KeyID string `json:"keyID"`
	// Pods is how many pods have such a token, and Example names one of those pods.
	Pods    int    `json:"pods"`
	Example string `json:"example"`
	// Changed is when the last of the tokens was written.
	Changed time.Time `json:"changed"`
}

// Rotation is the state of a rotation on a node.
type Rotation struct {
	// IDs are the rotations that have replaced files.
	IDs []string `json:"ids,omitempty"`
	// Interrupted is set if a step has made only some of its changes.
	Interrupted bool        `json:"interrupted,omitempty"`
	SealingKey  *SealingKey `json:"sealingKey,omitempty"`
}

// SealingKey is the public key to which a private key is sealed for this node.
type SealingKey struct {
	Public []byte `json:"public"`
	// Signatures has one signature of Public by each root credential that the node holds.
	Signatures [][]byte `json:"signatures"`
}

// Role says what a file is for.
type Role string

// The roles of a file.
const (
	// Kubeconfig is a kubeconfig. Its CAs and its client certificate may be in files that it refers to.
	Kubeconfig Role = "kubeconfig"
	// ClusterCA is a bundle by which the API server or the kubelet verifies clients, such as pki/ca.crt.
	ClusterCA Role = "cluster-ca"
	// KubeletClient is the certificate by which the kubelet authenticates.
	KubeletClient Role = "kubelet-client"
	// KubeletServing is the certificate that the kubelet serves.
	KubeletServing Role = "kubelet-serving"
	// ServiceAccountKey holds keys that sign or verify service-account tokens.
	ServiceAccountKey Role = "service-account-key"
	// OtherPKI is any other file of certificates in kubeadm's pki.
	OtherPKI Role = "pki"
)

// File is one kubeconfig, or one file of certificates or keys.
type File struct {
	Path string `json:"path"`
	Role Role   `json:"role"`
	// Changed is when the file last changed. For a kubeconfig that covers the CA file that it refers to.
	Changed time.Time `json:"changed"`
	// CAs are those that a kubeconfig trusts, or those of a file that begins with a CA.
	CAs []certfacts.Certificate `json:"cas,omitempty"`
	// Certificate is a kubeconfig's client certificate, or the first certificate of a file if that is no CA.
	Certificate *certfacts.Certificate `json:"certificate,omitempty"`
	// KeyIDs name service-account keys, as a token's header does.
	KeyIDs []string `json:"keyIDs,omitempty"`
	// Flags are those flags of the control plane that name the file, without their dashes.
	Flags []string `json:"flags,omitempty"`
}

// ControlPlanePods are kubeadm's static pods, without which a control plane does not work.
var ControlPlanePods = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// Process is the kubelet, or a static pod that mounts one of the report's files.
type Process struct {
	// Name is "kubelet", or a static pod's namespace/name as its manifest has them.
	Name string `json:"name"`
	// Started is when its oldest running container started. It is zero if none runs.
	Started time.Time `json:"started,omitzero"`
	// Mounts are the paths of the report's files that a static pod can read.
	Mounts []string `json:"mounts,omitempty"`
	// Stale are the paths of the files that it may read only at its start, and that have changed since.
	Stale []string `json:"stale,omitempty"`
	// KubeletCA is the path in an API server's --kubelet-certificate-authority.
	KubeletCA string `json:"kubeletCA,omitempty"`
}

// Failure is a file or a directory that could not be read. Reason quotes none of its content.
type Failure struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// ErrNone is what Of returns for a Node without the annotation.
var ErrNone = errors.New("has no report")

// Of returns the report that a Node carries. Its error completes a sentence about the node.
func Of(node metav1.Object) (*Report, error) {
	content, annotated := node.GetAnnotations()[Annotation]
	if !annotated {
		return nil, ErrNone
	}
	var report Report
	switch err := json.Unmarshal([]byte(content), &report); {
	case report.Version > Version:
		return nil, fmt.Errorf("has a report of version %d, which needs a newer credkeeper", report.Version)
	case err != nil || report.Version != Version || report.Published.IsZero():
		return nil, errors.New("has a damaged report")
	case report.Node != node.GetName():
		return nil, errors.New("has another node's report")
	}
	return &report, nil
}

// ServerTime converts a time on the node's clock to the API server's clock. The zero time stays zero.
func (r *Report) ServerTime(onNode time.Time) time.Time {
	if onNode.IsZero() {
		return onNode
	}
	return onNode.Add(r.Published.Sub(r.Taken))
}
