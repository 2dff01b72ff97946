// Tally counts objects. A ConfigMap with the label example.davit.dev/tally names a kind in
// data.apiVersion and data.kind, and gets the number of them in its namespace in data.count.
import { call, input, output, quote, text } from "./davit";

export function davit_init(): i32 {
  return output(`{
    "abi": 1,
    "controllers": [{"name": "tally", "fields": ["data.apiVersion", "data.kind"]}],
    "watches": [{"name": "tallies", "controller": "tally", "apiVersion": "v1", "kind": "ConfigMap",
                 "labelSelector": "example.davit.dev/tally"}]
  }`);
}

export function davit_reconcile(): i32 {
  const request = input();
  // Succeeding without registering the watch again is what ends it.
  if (!request.has("object")) return output(`{"outcome": "done"}`);

  const key = request.getObj("key")!.stringify();
  const ns = quote(text(request, "key.namespace"));
  const kind = `"apiVersion": ${quote(text(request, "object.data.apiVersion"))}, "kind": ${quote(text(request, "object.data.kind"))}`;

  // Creations and deletions wake this key, because it lists the kind below. Updates keep the UID, and do not.
  const watch = call("watch", `{"name": "counted", ${kind}, "namespaces": [${ns}], "metadataOnly": true,
                                "wake": {"mode": "readers"}, "changes": ["metadata.uid"]}`);
  // The key is woken when the watch's state changes, so there is no need to retry.
  if (watch.has("error")) return report(key, "problem", text(watch, "error.message"));
  const state = text(watch, "watch.state");
  if (state == "syncing") return output(`{"outcome": "done"}`);
  if (state != "synced") return report(key, "problem", text(watch, "watch.message"));

  let count = 0;
  let next = "";
  do {
    const page = call("list", `{${kind}, "namespace": ${ns}, "fields": ["metadata.name"], "limit": 500, "continue": ${quote(next)}}`);
    if (page.has("error")) return retry(text(page, "error.message"));
    const items = page.getArr("items"); // an empty list may be left out
    if (items != null) count += items.valueOf().length;
    next = text(page, "continue");
  } while (next != "");
  return report(key, "count", count.toString());
}

// report applies one field, which removes the one that it applied before.
function report(key: string, field: string, value: string): i32 {
  const reply = call("apply", `{"key": ${key}, "force": true, "fields": ["metadata.name"], "body": {"data": {"${field}": ${quote(value)}}}}`);
  return reply.has("error") ? retry(text(reply, "error.message")) : output(`{"outcome": "done"}`);
}

function retry(message: string): i32 {
  return output(`{"outcome": "retry", "message": ${quote(message)}}`);
}
