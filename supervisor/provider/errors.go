package provider

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrorKind classifies a failed call, and determines how the caller handles it.
type ErrorKind int

// The values of ErrorKind.
const (
	Unexpected  ErrorKind = iota // no other kind applies
	Unreachable                  // connection failure, server error or throttling; retryable
	NotFound
	AgentBusy
	NameTaken
	Unauthorized // the credential is invalid or lacks a permission
	InvalidConfig
	VersionUnsupported // the service rejects the agent's version
)

// Error is a classified failure of a call to the service.
type Error struct {
	Kind ErrorKind
	Err  error
	// RetryAt is the earliest time for a retry if the service throttled the call, and otherwise zero.
	RetryAt time.Time
	// HadNoEffect is true if the request is known to have modified nothing.
	HadNoEffect bool
}

// Errorf returns an Error with HadNoEffect set.
func Errorf(kind ErrorKind, format string, args ...any) *Error {
	return &Error{Kind: kind, Err: fmt.Errorf(format, args...), HadNoEffect: true}
}

// NewUnsentError returns the Error of a request that was not sent because of err.
func NewUnsentError(err error) *Error {
	cause := AsError(err)
	return &Error{Kind: cause.Kind, Err: err, RetryAt: cause.RetryAt, HadNoEffect: true}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// AsError returns the Error in err's chain. Without one, a context error is Unreachable and any other is Unexpected.
func AsError(err error) Error {
	if providerErr, ok := errors.AsType[*Error](err); ok {
		return *providerErr
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Error{Kind: Unreachable, Err: err}
	}
	return Error{Err: err}
}

// IsKind reports whether err is non-nil and has the given kind.
func IsKind(err error, kind ErrorKind) bool {
	return err != nil && AsError(err).Kind == kind
}
