<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<!--
  16 hosts to a leaf switch, 8 leaves to a pod, and 8 pods. One link stands for
  all of a switch's uplinks, as if routing spread the load perfectly.
  fat_tree.c sets each link's rate and latency.
-->
<platform version="4.1">
  <cluster id="tree" prefix="n" suffix="" radical="0-1023" speed="1Gf" core="16"
           bw="12.5GBps" lat="500ns" sharing_policy="SPLITDUPLEX"
           loopback_bw="16GBps" loopback_lat="200ns"
           topology="FAT_TREE" topo_parameters="3;16,8,8;1,1,1;1,1,1"/>
</platform>
