package dev.sluicegate.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.sluicegate.SluicegateException;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PlatformTest {
  @ParameterizedTest
  @CsvSource({
    "Linux, amd64, false, x86_64-unknown-linux-gnu",
    "Linux, aarch64, true, aarch64-unknown-linux-musl",
    "Mac OS X, aarch64, false, aarch64-apple-darwin",
    "Mac OS X, x86_64, false, x86_64-apple-darwin",
    "Windows Server 2022, amd64, false, x86_64-pc-windows-msvc"
  })
  void platformIsNamedAsRustNamesIt(String os, String arch, boolean musl, String target) {
    assertEquals(target, Platform.target(os, arch, musl));
  }

  @Test
  void unsupportedPlatformIsNamedWithItsRemedy() {
    String target = Platform.target("AIX", "ppc64", false);
    var failure = assertThrows(SluicegateException.class, () -> NativeLibrary.loadFromJar(target));
    assertTrue(failure.getMessage().contains("ppc64-unknown-aix"), failure.getMessage());
    assertTrue(failure.getMessage().contains("mvn -f bindings/java install"));
  }

  @Test
  void onlyOldCopiesOfTheLibraryAreDeleted(@TempDir Path temporary) throws IOException {
    for (String name : List.of("sluicegate-native-old", "sluicegate-native-new", "other-old")) {
      Path directory = Files.createDirectory(temporary.resolve(name));
      Files.createFile(directory.resolve(System.mapLibraryName("sluicegate_jni")));
      if (name.endsWith("old")) {
        Files.setLastModifiedTime(directory, FileTime.fromMillis(0));
      }
    }
    NativeLibrary.deleteEarlierCopies(temporary.toFile());
    assertEquals(Set.of("sluicegate-native-new", "other-old"), Set.of(temporary.toFile().list()));
  }

  @Test
  void bytecodeIsThatOfJava8() throws IOException {
    try (var file = new DataInputStream(Engine.class.getResourceAsStream("Engine.class"))) {
      file.skipNBytes(6);
      assertEquals(52, file.readUnsignedShort());
    }
  }
}
