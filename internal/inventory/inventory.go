// Package inventory finds the credentials that open a cluster, the CAs that they depend on, and who trusts those CAs.
// `credkeeper inventory` prints what it finds, and the checks of a rotation judge it.
//
// It only reads, and dials no address that it finds. A token or a key is reduced to its public facts as soon as the
// page that holds it has arrived.
package inventory

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/issued"
)

// Source is a place in which to look.
type Source string

// The sources. Each has a collector in the function collectors.
const (
	CAs        Source = "the cluster's CAs"
	APIServers Source = "API servers"
	Secrets    Source = "Secrets"
	ConfigMaps Source = "ConfigMaps"
	CSRs       Source = "CSRs"
	Nodes      Source = "nodes' reports"
	Files      Source = "kubeconfig files"
	CABundles  Source = "CA bundles"
	// AuditLogs must be read last, since it adds the last use to what the others have found.
	AuditLogs Source = "audit logs"
	// Home is the source of what AddFromHome adds. It has no collector.
	Home Source = "Secrets at home"
)

func collectors() map[Source]func(*Inventory, context.Context) error {
	return map[Source]func(*Inventory, context.Context) error{
		CAs:        (*Inventory).readCAs,
		APIServers: (*Inventory).readAPIServers,
		Secrets:    (*Inventory).readSecrets,
		ConfigMaps: (*Inventory).readConfigMaps,
		CSRs:       (*Inventory).readCSRs,
		Nodes:      (*Inventory).readNodes,
		Files:      (*Inventory).readFiles,
		CABundles:  (*Inventory).readCABundles,
		AuditLogs:  (*Inventory).readAuditLogs,
	}
}

// Clients read one cluster.
type Clients struct {
	// Config is for the API groups that have no client here.
	Config   *rest.Config
	Core     corev1client.CoreV1Interface
	Metadata metadata.Interface
	Servers  *apiservers.Prober
	// Address is the API server's URL.
	Address string
	// ServerCA is the PEM by which the connection verifies that server. It may be empty.
	ServerCA []byte
	// Namespace, if set, is the only namespace that may be read.
	Namespace string
}

// Options are what the operator adds to what the cluster shows.
type Options struct {
	KubeconfigFiles []string
	// AuditLogs may be nil.
	AuditLogs *auditlog.Logs
	// CAs count as the cluster's own, such as the two of a rotation.
	CAs []*x509.Certificate
	// KeyIDs count as the cluster's own service-account keys, even if no API server has them any more.
	KeyIDs []string
	// BareCAs has a CA count as a trust store even in an object that has no credential.
	BareCAs bool
	// SkipTrustStores saves the memory of those in Secrets and ConfigMaps, for a caller that lists only credentials.
	SkipTrustStores bool
	// Handshakes is how often an address is asked for its certificate. It defaults to apiservers.Thorough.
	Handshakes int
	// Progress, if set, is told how far the reading of Secrets or ConfigMaps has come.
	Progress func(source Source, done, total int)
}

// Inventory is what has been read of one cluster so far.
type Inventory struct {
	Credentials []*Credential
	TrustStores []TrustStore
	// Unknown has all that could not be read, and all that was read and could not be judged.
	Unknown []Unknown

	// The other results are each from the source of the same name, and the anchors are from Secrets.
	CAs     Authorities
	Servers apiservers.Survey
	Nodes   []*Node
	Files   []File
	Usage   auditlog.Usage
	Anchors []issued.Anchor

	clients Clients
	options Options
	// outcomes has the error of each source that has been read.
	outcomes map[Source]error
	scanner  *scanner
	signers  *tokenSigners
	secrets  *secretIndex
	// texts has one copy of each text that many credentials repeat, such as their signer.
	texts map[string]string
	// opaque has the places, not yet in Unknown, of kubeconfigs for this cluster whose token tells nothing.
	opaque []string
}

// Unknown is a gap in the inventory.
type Unknown struct {
	// Cluster is set in the inventory of a fleet.
	Cluster string `json:"cluster,omitempty"`
	Source  string `json:"source"`
	Reason  string `json:"reason"`
	// Failed is set if a read failed, and not where there was nothing to read.
	Failed bool `json:"-"`
}

// New returns an Inventory that has read nothing yet.
func New(clients Clients, options Options) *Inventory {
	return &Inventory{
		clients:  clients,
		options:  options,
		outcomes: map[Source]error{},
		scanner:  newScanner(),
		texts:    map[string]string{},
	}
}

// Read reads those of the sources that it has not read before. The error names each that could not be read in full.
func (inv *Inventory) Read(ctx context.Context, sources ...Source) error {
	// The CAs tell this cluster's credentials from those of others.
	_ = inv.readOnce(ctx, CAs) // Whoever depends on them asks for that source by name.
	var errs []error
	for _, source := range sources {
		errs = append(errs, inv.readOnce(ctx, source))
	}
	return errors.Join(errs...)
}

func (inv *Inventory) readOnce(ctx context.Context, source Source) error {
	err, isRead := inv.outcomes[source]
	if isRead {
		return err
	}
	err = collectors()[source](inv, ctx)
	inv.noteOpaqueTokens()
	if err != nil {
		inv.Unknown = append(inv.Unknown, Unreadable(string(source), err))
		err = fmt.Errorf("%s: %w", source, err)
	}
	inv.outcomes[source] = err
	return err
}

// NotPermitted begins the reason of an Unknown whose cause is a missing permission.
const NotPermitted = "not permitted"

// Unreadable words a failed read.
func Unreadable(source string, err error) Unknown {
	reason := strings.ReplaceAll(err.Error(), "\n", "; ")
	if apierrors.IsForbidden(err) {
		reason = NotPermitted + ": " + reason
	} else if apierrors.IsUnauthorized(err) {
		reason = "the API server rejects the credential with 401: log in again, or give another kubeconfig"
	}
	return Unknown{Source: source, Reason: reason, Failed: true}
}

// note records a gap that is no failure.
func (inv *Inventory) note(source, reason string) {
	inv.Unknown = append(inv.Unknown, Unknown{Source: source, Reason: reason})
}
