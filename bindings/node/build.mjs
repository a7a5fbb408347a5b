// Builds the addon for this machine into an empty dist/, in the cargo profile SLUICEGATE_PROFILE.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";

const profile = process.env.SLUICEGATE_PROFILE ?? "release";
const flags = ["--locked", "--profile", profile, "--message-format=json-render-diagnostics"];
const messages = execFileSync("cargo", ["build", "--package=sluicegate-node", ...flags], {
  encoding: "utf8",
  maxBuffer: Infinity,
  stdio: ["ignore", "pipe", "inherit"],
});
const addon = messages
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .find((message) => message.target?.name === "sluicegate_node");

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");
copyFileSync(addon.filenames[0], "dist/sluicegate.node");
