<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.sluicegate</groupId>
    <artifactId>sluicegate-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>sluicegate</artifactId>
  <description>sluicegate's engine in the JVM</description>

  <properties>
    <cargo>cargo</cargo>
    <!-- `release` or `debug`. -->
    <native.profile>release</native.profile>
    <native.target.dir>${project.basedir}/../../../target</native.target.dir>
    <!-- Libraries built elsewhere, each in a folder named by its Rust target. They join the host's in the jar. -->
    <native.prebuilt>${project.basedir}/../native/prebuilt</native.prebuilt>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>2.19.2</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.1.0</version>
        <executions>
          <execution>
            <id>native-library</id>
            <phase>generate-resources</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <condition property="cargo.profile" value="dev" else="${native.profile}">
                  <equals arg1="${native.profile}" arg2="debug"/>
                </condition>
                <exec executable="${cargo}" dir="${project.basedir}/../native" failonerror="true">
                  <arg line="build --locked --profile ${cargo.profile} --target-dir"/>
                  <arg file="${native.target.dir}"/>
                </exec>
                <exec executable="rustc" outputproperty="host" failonerror="true">
                  <arg line="--print host-tuple"/>
                </exec>
                <property name="libraries" location="${project.build.outputDirectory}/dev/sluicegate/native"/>
                <delete dir="${libraries}"/>
                <copy todir="${libraries}">
                  <fileset dir="${native.prebuilt}" erroronmissingdir="false"/>
                </copy>
                <copy todir="${libraries}/${host}" overwrite="true" preservelastmodified="true">
                  <fileset dir="${native.target.dir}/${native.profile}"
                           includes="libsluicegate_jni.so libsluicegate_jni.dylib sluicegate_jni.dll"/>
                </copy>
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <forceCreation>true</forceCreation>
        </configuration>
        <executions>
          <execution>
            <id>default-jar</id>
            <configuration>
              <archive>
                <manifestEntries>
                  <Automatic-Module-Name>dev.sluicegate</Automatic-Module-Name>
                </manifestEntries>
              </archive>
            </configuration>
          </execution>
          <execution>
            <id>servers-for-other-modules-tests</id>
            <goals>
              <goal>test-jar</goal>
            </goals>
            <configuration>
              <includes>
                <include>dev/sluicegate/testing/**</include>
              </includes>
              <skip>false</skip>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
