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

  <dependencies>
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
  </dependencies>
</project>
