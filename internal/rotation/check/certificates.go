package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file checks the certificates that stop working when the old CA is dropped.

// checkClientCertificates names each client certificate from the old CA that somebody still holds.
func (i *inspection) checkClientCertificates(ctx context.Context) (items []Item, err error) {
	err = errors.Join(i.readCertificates(ctx), i.inventory.Read(ctx, inventory.AuditLogs))
	items = slices.Concat(i.outgoingCertificates(inventory.ClientCertificate), i.checkCallers())
	for _, node := range i.nodes.all {
		if i.needsReport(node) && !i.cas.hasSeparateClientCA {
			items = append(items, node.unreported(node.Name, "the signer of its client certificates"))
		}
	}
	return items, err
}

// checkServingCertificates names each certificate from the old CA that a kubelet or another server may still serve.
func (i *inspection) checkServingCertificates(ctx context.Context) (items []Item, err error) {
	err = i.readCertificates(ctx)
	items = i.outgoingCertificates(inventory.ServingCertificate)
	if !i.mayVerifyKubelets() {
		return items, err
	}
	for _, node := range i.nodes.all {
		if i.needsReport(node) {
			items = append(items, node.unreported(node.Name, "the signer of its kubelet's serving certificate"))
		}
	}
	return items, err
}

func (i *inspection) readCertificates(ctx context.Context) error {
	_, nodesErr := i.readNodes(ctx)
	_ = i.inventory.Read(ctx, inventory.Files, inventory.APIServers) // Each of these has a check of its own.
	return errors.Join(nodesErr, i.readStored(ctx), i.inventory.Read(ctx, inventory.CSRs))
}

// mayVerifyKubelets is false only if the reports show that no API server has --kubelet-certificate-authority.
func (i *inspection) mayVerifyKubelets() bool {
	hasControlPlane := false
	for _, node := range i.nodes.all {
		if !node.ControlPlane {
			continue
		}
		hasControlPlane = true
		verifies := func(pod nodereport.Process) bool { return pod.KubeletCA != "" }
		if node.evidence == nil || slices.ContainsFunc(node.evidence.StaticPods, verifies) {
			return true
		}
	}
	return !hasControlPlane
}

// certificates returns the certificates of one kind whose signer can be told, without those from old reports.
func (i *inspection) certificates(kind inventory.Kind) (found []*inventory.Credential) {
	for _, credential := range i.inventory.Credentials {
		if credential.Kind != kind || credential.Source == inventory.AuditLogs {
			continue
		}
		node := credential.Certificate.Node
		if node == nil || (!i.nodes.excepted.Has(node.Name) && i.nodes.byName[node.Name].evidence != nil) {
			found = append(found, credential)
		}
	}
	return found
}

func (i *inspection) outgoingCertificates(kind inventory.Kind) (items []Item) {
	all := i.certificates(kind)
	for _, credential := range all {
		certificate := credential.Certificate
		if !i.cas.isOutgoing(certificate.Certificate) || credential.Expires.Before(i.now) {
			continue
		}
		problem := fmt.Sprintf("the certificate of %s is from the old CA", credential.Identity)
		if credential.Use != nil {
			problem += i.lastUse(credential)
		}
		switch credential.Source {
		case inventory.APIServers: // checkAPIServers reports it.
		case inventory.Nodes:
			node := i.nodes.byName[certificate.Node.Name]
			name := strings.Replace(credential.Location, ":", ", ", 1)
			items = append(items, node.item(name, problem, "renew it from the new CA, restart what uses it"+thenReport))
		case inventory.CSRs:
			if !i.isAccountedFor(credential, all) && !i.hasFollower(credential) {
				fix := "have its holder get a certificate from the new CA, and call with that. " +
					"If nobody holds it, delete the CSR"
				items = append(items, Item{Name: credential.Location, Problem: problem, Fix: fix})
			}
		default:
			fix := "replace it with a certificate from the new CA, and restart what reads it"
			items = append(items, Item{Name: credential.Location, Problem: problem, Fix: fix})
		}
	}
	return items
}

func (i *inspection) lastUse(credential *inventory.Credential) string {
	return fmt.Sprintf(", and was last used %s by %s", i.ago(credential.Use.Last), credential.UsedBy)
}

// isAccountedFor reports whether a certificate that is known only by its CSR or by its calls needs no item of its
// own: because its holder has another certificate by now, or because the certificate is named where it is kept.
func (i *inspection) isAccountedFor(old *inventory.Credential, all []*inventory.Credential) bool {
	user := old.Certificate.User
	if user == "" {
		user, _, _ = strings.Cut(strings.TrimPrefix(old.Certificate.Subject, "CN="), ",")
	}
	if name, isNode := strings.CutPrefix(user, "system:node:"); isNode && i.nodes.err == nil {
		if node := i.nodes.byName[name]; node == nil || node.vouched {
			return true
		}
	}
	return slices.ContainsFunc(all, func(other *inventory.Credential) bool {
		if other.Certificate.SHA256 == old.Certificate.SHA256 {
			return other.Source != inventory.CSRs
		}
		isSameHolder := other.Certificate.Subject == old.Certificate.Subject ||
			(user != "" && other.Certificate.User == user)
		return isSameHolder && i.replaces(other, old, user)
	})
}

// replaces reports whether one of a user's certificates has taken the place of another. Several holders may share
// a user, as with copies of admin.conf, so the calls of the old certificate must have come from the same place.
func (i *inspection) replaces(successor, old *inventory.Credential, user string) bool {
	// A report's time is cut to the second.
	const precision = 2 * time.Second
	if node := successor.Certificate.Node; node != nil {
		// Whatever CA the successor is from, the report is what the node has now, and is judged by itself.
		isComponent := strings.HasPrefix(user, "system:")
		if old.Use == nil {
			return isComponent && old.Certificate.Stored.Before(node.Report.Published)
		}
		// `kubeadm init` calls as this user from the node, but through a load balancer that may hide the address.
		isKubeadmInit := user == "kubernetes-super-admin" && strings.HasPrefix(old.Use.Agent, "kubeadm/")
		isOnNode := isComponent || isKubeadmInit || slices.Contains(node.Addresses, old.Use.Address)
		if isOnNode && old.Use.Last.Before(node.Report.Published.Add(precision)) {
			return true
		}
	}
	if !i.cas.isNew(successor.Certificate.Certificate) {
		return false
	}
	if old.Use == nil {
		return successor.Source == inventory.CSRs && !successor.Certificate.Stored.Before(old.Certificate.Stored)
	}
	return calledLater(successor, old)
}

// calledLater reports whether one certificate has called from the address of another, and after that other's last call.
func calledLater(successor, old *inventory.Credential) bool {
	return successor.Use != nil && successor.Use.Address == old.Use.Address && successor.Use.Last.After(old.Use.Last)
}
