package pagefile

import (
	"cmp"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
)

// Start runs task in the background. The channel gives its result, which is
// Internal if it panicked.
func Start(name string, task func() error) <-chan error {
	result := make(chan error, 1)
	guest.Go(name, func() {
		var err error = object.Internal
		defer func() { result <- err }()
		err = task()
	})
	return result
}

// Parallel calls task with each number below n, at most width at a time, and
// returns the first error. An error doesn't stop the other calls.
func Parallel(name string, n, width int, task func(i int) error) error {
	if n == 1 {
		return task(0)
	}
	results := make([]<-chan error, min(n, width))
	for lane := range results {
		results[lane] = Start(name, func() (err error) {
			for i := lane; i < n; i += width {
				err = cmp.Or(err, task(i))
			}
			return err
		})
	}
	var err error
	for _, result := range results {
		err = cmp.Or(err, <-result)
	}
	return err
}
