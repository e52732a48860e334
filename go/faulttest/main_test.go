package faulttest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"testing"
	"time"

	"mooncake_go/go/app"
	"mooncake_go/go/internal/failpoint"
	"mooncake_go/go/protocol/object"
)

var (
	seed     = flag.Uint64("seed", 1, "chooses the faults and the calls")
	duration = flag.Duration("duration", 0, "go on for at least this long")
)

// The test binary is every program of a cluster, and these variables say which.
const (
	roleVariable     = "FAULTTEST_ROLE"
	isolatedVariable = "FAULTTEST_ISOLATED"
	// failpointVariable has the number of a failpoint.Point to plant.
	failpointVariable = "FAULTTEST_FAILPOINT"
)

// noNetwork says why there is no private network, if there is none.
var noNetwork error

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		if err := play(role, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if os.Getenv(isolatedVariable) == "" {
		tests := isolated()
		if noNetwork = tests.Start(); noNetwork == nil {
			_ = tests.Wait() // it has said what failed
			os.Exit(tests.ProcessState.ExitCode())
		}
	}
	// The tests mostly wait, but more clusters than this can starve each other's heartbeats on two cores.
	_ = flag.Set("test.parallel", "3") // the command line is parsed later, and wins
	m.Run()
}

// isolated returns this run of the tests again, in a network namespace that leads nowhere.
func isolated() *exec.Cmd {
	tests := exec.Command(os.Args[0], os.Args[1:]...)
	tests.Env, tests.Stdout, tests.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		tests.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		tests.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		tests.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return tests
}

// play runs a role until SIGTERM. On SIGUSR1 it prints how many goroutines it has.
func play(role string, args []string) error {
	if point, err := strconv.ParseUint(os.Getenv(failpointVariable), 10, 64); err == nil {
		failpoint.Point(point).Enable()
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	running, err := begin(role, args)
	// A supervisor would start it again until it finds a master.
	for errors.Is(err, object.Unreachable) || errors.Is(err, object.Timeout) {
		time.Sleep(100 * time.Millisecond)
		running, err = begin(role, args)
	}
	if err != nil {
		return err
	}
	defer running.Close()
	for <-signals == syscall.SIGUSR1 {
		debug.FreeOSMemory()
		fmt.Println(goroutinesLine, runtime.NumGoroutine())
	}
	return nil
}

const goroutinesLine = "goroutines:"

func begin(role string, args []string) (interface{ Close() }, error) {
	switch role {
	case "master":
		return app.StartMaster(app.DaemonSettings{Args: args})
	case "node":
		return app.StartNode(nil, app.DaemonSettings{Args: args})
	}
	return startLoad(args)
}
