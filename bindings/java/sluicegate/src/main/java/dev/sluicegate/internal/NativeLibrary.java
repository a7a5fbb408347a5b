package dev.sluicegate.internal;

import dev.sluicegate.SluicegateException;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the native library: the one that a property names, or else the jar's. */
final class NativeLibrary {
  static final String PROPERTY = "sluicegate.native.library";
  private static final String FILE = System.mapLibraryName("sluicegate_jni");

  private static final String DIRECTORY_PREFIX = "sluicegate-native-";

  /** A younger copy may be one that another process is about to load. */
  private static final long LOADING_MILLIS_MAX = 60_000;

  private static volatile boolean loaded;

  private NativeLibrary() {}

  /** A failure is thrown to each caller, where a static initializer would explain it only once. */
  static void load() {
    if (!loaded) {
      loadOnce();
    }
  }

  private static synchronized void loadOnce() {
    if (loaded) {
      return;
    }
    String named = System.getProperty(PROPERTY);
    String target = Platform.current();
    try {
      if (named != null) {
        System.load(new File(named).getAbsolutePath());
      } else {
        loadFromJar(target);
      }
    } catch (IOException | UnsatisfiedLinkError cause) {
      String remedy = "Set java.io.tmpdir to a directory that may hold programs, or build it";
      throw failure("could not load its native library for " + target + ": " + cause, remedy);
    }
    Engine.forwardLogs(new Log());
    loaded = true;
  }

  static void loadFromJar(String target) throws IOException {
    try (InputStream library = inJar(target)) {
      if (library == null) {
        throw failure("has no native library for " + target + " in its jar", "Build it");
      }
      // Only this user can write to the directory, so nobody can swap the file before it is loaded.
      Path directory = Files.createTempDirectory(DIRECTORY_PREFIX);
      Path file = directory.resolve(FILE);
      try {
        Files.copy(library, file);
        System.load(file.toAbsolutePath().toString());
      } finally {
        // Windows refuses to delete a loaded library.
        if (file.toFile().delete()) {
          Files.delete(directory);
        } else {
          deleteEarlierCopies(directory.getParent().toFile());
        }
      }
    }
  }

  /** On Windows, a build by MinGW serves as well as one by Microsoft's compiler. */
  private static InputStream inJar(String target) {
    InputStream library =
        NativeLibrary.class.getResourceAsStream("/dev/sluicegate/native/" + target + "/" + FILE);
    return library == null && target.endsWith("-msvc")
        ? inJar(target.replace("-msvc", "-gnu"))
        : library;
  }

  /** Deletes what earlier processes had to leave. A copy that is in use refuses. */
  static void deleteEarlierCopies(File temporary) {
    File[] directories = temporary.listFiles((parent, name) -> name.startsWith(DIRECTORY_PREFIX));
    for (File directory : directories == null ? new File[0] : directories) {
      boolean isOld = System.currentTimeMillis() - directory.lastModified() > LOADING_MILLIS_MAX;
      if (isOld && new File(directory, FILE).delete()) {
        directory.delete();
      }
    }
  }

  private static SluicegateException failure(String problem, String remedy) {
    return new SluicegateException(
        SluicegateException.Kind.PLATFORM,
        String.format(
            "sluicegate %s. %s on this platform with `mvn -f bindings/java install`, or name a"
                + " build of %s in -D%s",
            problem, remedy, FILE, PROPERTY));
  }
}
