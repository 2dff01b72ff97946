package sdkhttp

// StandardTransport is what http.DefaultTransport is in Wasm.
var StandardTransport = standardTransport
