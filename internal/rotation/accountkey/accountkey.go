// Package accountkey is the rotation of the key with which a kubeadm cluster signs service-account tokens.
package accountkey

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// Rotation implements kind.Rotation.
type Rotation struct{ *kind.Run }

// Forward implements kind.Rotation.
func (r Rotation) Forward() rotation.Plan {
	drop := r.gateAfterSwitch(check.Drop, "Every token from the old key will be refused, such as one in a CI system. "+
		"Drop the old key?")
	// A pod may have got an old token since its node's last report.
	drop.NeedsNewReports = true
	return rotation.Plan{
		r.Phase(nodestep.Trust, rotation.Phase{
			Help:              "have the API servers accept both keys",
			ControlPlanesOnly: true,
		}),
		r.switching(r.Phase(nodestep.Sign, rotation.Phase{
			Help:              "have the API servers and kube-controller-manager sign with the new key",
			ControlPlanesOnly: true,
			Gate: r.Gate(check.Switch, "Whatever verifies tokens by itself must have the new key, such as Vault. "+
				"Sign with the new key?"),
		})),
		r.Phase(nodestep.Reissue, rotation.Phase{
			Help: "restart the kubelets, which gives their pods tokens from the new key",
			Gate: r.gateAfterSwitch(check.Reissue, ""),
		}),
		r.Phase(nodestep.Drop, rotation.Phase{
			Help:              "stop accepting the old key",
			ControlPlanesOnly: true,
			Gate:              drop,
		}),
		r.CleanUp(),
	}
}

// Check implements kind.Rotation.
func (r Rotation) Check(ctx context.Context, kubeadm *rotation.Kubeadm) (notes []string, err error) {
	apiServers := kubeadm.Component("kube-apiserver")
	if err := CheckNoExternalSigner(apiServers); err != nil {
		return nil, err
	}
	issuer, err := r.readIssuer(ctx)
	if err != nil {
		return nil, err
	}
	if len(apiServers) == 1 {
		notes = append(notes, "There is one API server, so the API will be away at each of its three restarts.")
	}
	if !check.IsDefaultIssuer(issuer) {
		notes = append(notes, fmt.Sprintf("The issuer is %s, so outsiders may hold a copy of the keys. "+
			"The switch waits %v for them, which is --jwks-settle.", issuer, r.Question.JWKSSettle))
	}
	return notes, nil
}

// readIssuer also makes sure that the API server shows its keys.
func (r Rotation) readIssuer(ctx context.Context) (issuer string, err error) {
	err = rotation.Persist(ctx, func() (err error) {
		if issuer, err = check.Issuer(ctx, r.Clients.Config); err == nil {
			_, err = tokentrial.ReadKeys(ctx, r.Clients.Config)
		}
		if apierrors.IsNotFound(err) || errors.Is(err, tokentrial.ErrNoKeys) {
			return rotation.Refusal("the gates could not tell which keys an API server accepts, since it shows no " +
				"/openid/v1/jwks: give it an https URL as its first --service-account-issuer")
		}
		return err
	})
	return issuer, err
}

// CheckNoExternalSigner fails if one of some API servers has another program sign its tokens.
func CheckNoExternalSigner(apiServers []corev1.Pod) error {
	const flag = "service-account-signing-endpoint"
	for _, pod := range apiServers {
		if endpoint := rotation.Flag(pod.Spec.Containers[0], flag); endpoint != "" {
			return fmt.Errorf("%s has an external signer, --%s=%s: rotate the key with that signer's own tools",
				pod.Name, flag, endpoint)
		}
	}
	return nil
}

// Present implements kind.Rotation.
func (r Rotation) Present(_ context.Context, nodes []*rotation.Node) (pki.Root, error) {
	present, err := kind.Agreed(nodes, r.keyIn)
	isOver := r.Dir.IsFilled() && r.Dir.New.SameKey(present)
	if err == nil && !isOver && r.Clients.OwnKey == present.KeyID() {
		err = errors.New("your kubeconfig has a token from this key, so the drop would lock the driver out: " +
			"use a kubeconfig with a client certificate, such as admin.conf")
	}
	return present, err
}

func (r Rotation) keyIn(report *nodereport.Report) (pki.Root, error) {
	key, err := r.RootIn(report)
	if err != nil {
		return key, err
	}
	for _, file := range report.Files {
		isVerifier := slices.Contains(file.Flags, nodestep.VerifyingKeyFlag)
		switch {
		case !nodestep.SignsTokens(file):
		case !slices.Contains(file.KeyIDs, key.KeyID()):
			return key, fmt.Errorf("its kube-controller-manager signs with another key than its API server, %s: "+
				"give both the same key first", file.Path)
		case isVerifier:
			return key, fmt.Errorf("%s both signs and verifies tokens: give --%s a file with the public key first",
				file.Path, nodestep.VerifyingKeyFlag)
		}
	}
	return key, nil
}
