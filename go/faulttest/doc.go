// Package faulttest holds only tests. They run masters, nodes and clients as
// processes on a private network, break them under load, and check what every
// call returned against the store's promises.
//
// A longer run, which keeps its logs and its history:
//
//	go test ./go/faulttest -run TestFaults -v -timeout 1h -artifacts -seed 7 -duration 20m
package faulttest
