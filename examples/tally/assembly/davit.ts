// The part of a plugin that speaks Davit's ABI through Extism.
import { Host, LogLevel, Memory } from "@extism/as-pdk";
import { length } from "@extism/as-pdk/lib/env";
import { JSON } from "assemblyscript-json/assembly";

@external("extism:host/user", "davit_call")
declare function davit_call(offset: u64): u64;

export function input(): JSON.Obj {
  return <JSON.Obj>JSON.parse(Host.input());
}

// Host.outputString would cut short any text that is not ASCII.
export function output(json: string): i32 {
  Host.outputMemory(Memory.allocateString(json));
  return 0;
}

export function call(operation: string, json: string): JSON.Obj {
  const offset = davit_call(Memory.allocateString(`{"${operation}":${json}}`).offset);
  return <JSON.Obj>JSON.parse(new Memory(offset, length(offset)).toUint8Array());
}

// text returns the string at a dotted path, or "".
export function text(root: JSON.Obj, path: string): string {
  const keys = path.split(".");
  let parent: JSON.Obj | null = root;
  for (let i = 0; parent != null && i < keys.length - 1; i++) parent = parent.getObj(keys[i]);
  if (parent == null) return "";
  const value = parent.getString(keys[keys.length - 1]);
  return value == null ? "" : value.valueOf();
}

// quote returns a JSON string. The JSON library's own does not escape control characters properly.
export function quote(value: string): string {
  const parts = new Array<string>(value.length);
  for (let i = 0; i < value.length; i++) {
    const code = value.charCodeAt(i);
    const special = code < 0x20 || code == 0x22 || code == 0x5c;
    parts[i] = special ? "\\u" + code.toString(16).padStart(4, "0") : value.charAt(i);
  }
  return `"${parts.join("")}"`;
}

export function onAbort(message: string | null, file: string | null, line: u32, column: u32): void {
  Host.log(LogLevel.Error, `${file ? file : "?"}:${line}:${column}: ${message ? message : "abort"}`);
  unreachable();
}
