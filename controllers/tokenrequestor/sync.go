package tokenrequestor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// maxNamespacesWithAccountWatch is in how many listed namespaces the accounts are watched.
	// A second watch in each of more namespaces would pass the chart's memory limit.
	maxNamespacesWithAccountWatch = 500
	// Beyond that limit, an account is read every pollAccount, and a missing account every pollMissingAccount.
	pollAccount        = 5 * time.Minute
	pollMissingAccount = time.Minute
)

// sync checks one Secret's request, and has its token renewed if that is due.
func (r *requestor) sync(ctx context.Context, tracker *renewal.Tracker, name cache.ObjectName) (loop.Result, error) {
	s, _, err := r.secrets.Of(name.Namespace).Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	if s.UID == "" {
		tracker.Forget(name)
		return loop.Result{}, nil
	}
	account := cache.NewObjectName(name.Namespace, s.annotations.account)
	attempt := tracker.Begin(name, s.Secret, account)
	defer attempt.Finish()

	wanted, flaws := s.annotations.parse(r.config)
	if problem := cmp.Or(flaws.String(), s.Unusable); problem != "" {
		attempt.Refuse(ctx, "TokenRequestInvalid", renewal.TokenStays+problem)
		return loop.Result{}, nil
	}
	accountUID, found, err := r.accountUID(ctx, account)
	switch {
	case errors.Is(err, errAccountsUnsynced):
		return loop.Result{RequeueAfter: time.Second}, nil // Readiness tells why, if this lasts.
	case err != nil:
		return loop.Result{}, err
	case !found:
		attempt.Refuse(ctx, "ServiceAccountMissing", renewal.TokenStays+fmt.Sprintf(
			"the ServiceAccount %q does not exist: create it, or correct %s", wanted.account, accountAnnotation))
		return r.pollWithin(pollMissingAccount, 0), nil
	}

	result, err := r.renewer.RenewIfDue(ctx, attempt, grant{
		requestor:  r,
		secret:     &metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, UID: s.UID},
		wanted:     wanted,
		accountUID: accountUID,
	})
	return r.pollWithin(pollAccount, result.RequeueAfter), err
}

var errAccountsUnsynced = errors.New("the account may yet be in the first list")

func (r *requestor) accountUID(ctx context.Context, name cache.ObjectName) (uid types.UID, found bool, err error) {
	if r.accounts == nil {
		account, err := r.client.ServiceAccounts(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", false, nil
		}
		return account.UID, err == nil, err
	}
	accounts := r.accounts.Of(name.Namespace)
	if !r.accounts.Synced(name.Namespace) && !accounts.Has(name) {
		return "", false, errAccountsUnsynced
	}
	return accounts.Get(ctx, name)
}

// pollWithin has a Secret synced again when it is due, or within period if its account is not watched.
// A due of zero stands for never.
func (r *requestor) pollWithin(period, due time.Duration) loop.Result {
	if r.accounts == nil && (due == 0 || due > period) {
		return loop.Result{RequeueAfter: period}
	}
	return loop.Result{RequeueAfter: due}
}
