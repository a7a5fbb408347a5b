<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.sluicegate</groupId>
    <artifactId>sluicegate-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>sluicegate-dubbo</artifactId>
  <description>Limits the calls to a Dubbo provider</description>

  <properties>
    <test.jvm.options>-Djdk.net.hosts.file=src/test/resources/hosts</test.jvm.options>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.sluicegate</groupId>
      <artifactId>sluicegate</artifactId>
      <type>test-jar</type>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>dev.sluicegate</groupId>
      <artifactId>sluicegate</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.dubbo</groupId>
      <artifactId>dubbo</artifactId>
      <version>3.3.6</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.springframework</groupId>
      <artifactId>spring-context</artifactId>
      <version>6.2.19</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
