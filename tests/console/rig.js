// Real processes in a temporary folder, and a real browser.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** Long enough that only a hang reaches it, even on a loaded machine. */
export const PATIENCE_MS = 60_000;
/** It has the examples' processors in Rust. */
const BINARY = join(process.env.BIN ?? "../../target/release", "stylus-under-test");

/** Calls `check` until it does not throw. @template T @param {() => T | Promise<T>} check */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export class Folder {
  path = mkdtempSync(join(tmpdir(), "stylus-console-"));
  /** @type {Command[]} */
  #started = [];

  /** @param {Record<string, string>} files @param {Record<string, string>} variables */
  constructor(files, variables = {}) {
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("STYLUS_"));
    this.variables = { ...Object.fromEntries(inherited), NO_PROXY: "*", ...variables };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(this.path, name), text);
    // Without it, a command that finds no broker would try the default port, which may be anyone's.
    mkdirSync(join(this.path, ".stylus/broker"), { recursive: true });
  }

  /** @param {string} words */
  start(words) {
    const command = new Command(words, this);
    this.#started.push(command);
    return command;
  }

  async remove() {
    await Promise.all(this.#started.map((command) => command.kill()));
    rmSync(this.path, { recursive: true, force: true, maxRetries: 10 });
  }
}

export class Command {
  log = "";

  /** @param {string} words @param {Folder} folder */
  constructor(words, { path, variables }) {
    const binary = BINARY.startsWith("/") ? BINARY : join(process.cwd(), BINARY);
    this.child = spawn(binary, words.split(" "), { cwd: path, env: variables, stdio: ["ignore", "ignore", "pipe"] });
    this.child.stderr.on("data", (text) => (this.log += text));
    this.ended = once(this.child, "exit");
  }

  /** Waits until the log has `words`, and gives the word after them. @param {string} words */
  logged(words) {
    return eventually(() => {
      const word = this.log.split(words)[1]?.match(/^(\S+)\s/)?.[1];
      if (!word) throw new Error(`the log has no "${words}":\n${this.log}`);
      return word;
    });
  }

  console() {
    return this.logged("the console is at ");
  }

  /** The ids of its children whose arguments have `words`. @param {string} words */
  children(words = "") {
    return readdirSync("/proc")
      .map(Number)
      .filter((pid) => {
        try {
          const isOurs = readFileSync(`/proc/${pid}/status`, "utf8").includes(`\nPPid:\t${this.child.pid}\n`);
          return isOurs && readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").includes(words);
        } catch {
          return false;
        }
      });
  }

  async kill() {
    if (this.child.exitCode !== null || this.child.signalCode !== null) return;
    // Stopped first, so that it restarts nobody.
    this.child.kill("SIGSTOP");
    for (const pid of this.children()) process.kill(pid, "SIGKILL");
    this.child.kill("SIGKILL");
    await this.ended;
  }
}

/** @param {string} address of a console @param {string} stream @param {unknown[]} records Text goes as it is. */
export async function write(address, stream, records) {
  const body = records.map((record) => `${typeof record === "string" ? record : JSON.stringify(record)}\n`).join("");
  const answer = await fetch(`${address}streams/${stream}`, { method: "POST", body });
  const text = await answer.text();
  if (!answer.ok) throw new Error(text);
}

export function launch() {
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find((path) => existsSync(path));
  if (!executablePath) throw new Error("put chromium on the PATH, or name a browser in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
