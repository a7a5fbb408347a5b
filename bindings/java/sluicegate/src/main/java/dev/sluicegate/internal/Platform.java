package dev.sluicegate.internal;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Locale;

/** A JVM's platform, named as Rust names its targets. */
final class Platform {
  private Platform() {}

  static String current() {
    return target(System.getProperty("os.name"), System.getProperty("os.arch"), runsOnMusl());
  }

  static String target(String osName, String osArch, boolean musl) {
    String os = osName.toLowerCase(Locale.ROOT);
    String arch = osArch.replace("amd64", "x86_64").replace("arm64", "aarch64");
    if (os.startsWith("mac")) {
      return arch + "-apple-darwin";
    }
    if (os.startsWith("windows")) {
      return arch + "-pc-windows-msvc";
    }
    if (os.equals("linux")) {
      return arch + (musl ? "-unknown-linux-musl" : "-unknown-linux-gnu");
    }
    return arch + "-unknown-" + os;
  }

  /** Asks what this process has loaded, since a machine may have both C libraries. */
  private static boolean runsOnMusl() {
    try {
      byte[] mapped = Files.readAllBytes(Paths.get("/proc/self/maps"));
      return new String(mapped, StandardCharsets.ISO_8859_1).contains("/ld-musl-");
    } catch (IOException notLinux) {
      return false;
    }
  }
}
