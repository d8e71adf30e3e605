package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// targetError is a failed request to the target. Its text leaves out the
// target's own words, which must not reach an Event at home.
type targetError struct {
	action string
	cause  error
}

func (e targetError) Unwrap() error { return e.cause }

func (e targetError) Error() string {
	var status apierrors.APIStatus
	if errors.As(e.cause, &status) {
		return fmt.Sprintf("%s: the target answered with the status %d, and the log has its message",
			e.action, status.Status().Code)
	}
	return e.action + ": the request to the target failed, and the log says how"
}

// targetFailure logs the failure of a request to the target, and returns it as a targetError. nil stays nil.
func (i *issuer) targetFailure(ctx context.Context, action string, err error) error {
	if err == nil {
		return nil
	}
	i.log.Error(klog.FromContext(ctx), action, err, "Failed "+action)
	return targetError{action, err}
}
