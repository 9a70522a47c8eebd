package httpclient

import (
	"errors"
	"fmt"
	"net/url"

	"onejob/supervisor/provider"
)

// UnwrapCause removes the *url.Error that net/http wraps around err, because its URL can contain a secret.
func UnwrapCause(err error) error {
	if providerErr, ok := errors.AsType[*provider.Error](err); ok {
		return providerErr
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}

// WrapOp returns the error "cannot operation: cause". It returns nil if err is nil.
func WrapOp(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s: %w", operation, UnwrapCause(err))
}

// NewInvalidResponseError returns the error for a 2xx response from host that lacks a required field.
// Its kind is Unreachable, because the response did not come from the service.
func NewInvalidResponseError(operation, host string) error {
	err := fmt.Errorf("cannot %s: the response from %s is not a valid API response, so a proxy or gateway may have sent it", operation, host)
	return &provider.Error{Kind: provider.Unreachable, Err: err}
}
