package weir

import "errors"

var (
	// ErrUnavailable means that Weir gave no decision. A client that fails open allows the call instead.
	ErrUnavailable = errors.New("Weir is unavailable")
	// ErrInvalid means that the caller made a mistake, such as naming an unknown domain.
	ErrInvalid = errors.New("Weir rejected the call")
)

// RefusedError means that a limit refused the call.
type RefusedError struct {
	// Decision says which limit it was, and when to try again.
	Decision *Decision
}

func (e *RefusedError) Error() string { return e.Decision.Detail }
