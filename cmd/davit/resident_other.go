//go:build !linux

package main

func unmapStartupPages() {}
