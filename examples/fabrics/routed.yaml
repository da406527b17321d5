# Two leaves and two spines that speak BGP on unnumbered links, with a subnet under each leaf.
hosts:
  - {name: h0, address: 10.1.0.10/24, gateway: 10.1.0.1}
  - {name: h1, address: 10.1.0.11/24, gateway: 10.1.0.1}
  - {name: h2, address: 10.2.0.10/24, gateway: 10.2.0.1}
  - {name: h3, address: 10.2.0.11/24, gateway: 10.2.0.1}
switches:
  - {name: leaf1, loopback: 10.255.0.1}
  - {name: leaf2, loopback: 10.255.0.2}
  - {name: spine1, loopback: 10.255.1.1}
  - {name: spine2, loopback: 10.255.1.2}
links:
  - [h0, leaf1, 400Gbps]
  - [h1, leaf1, 400Gbps]
  - [h2, leaf2, 400Gbps]
  - [h3, leaf2, 400Gbps]
  - {between: [leaf1, spine1], port_names: [swp31, swp1], rate: 400Gbps}
  - {between: [leaf1, spine2], port_names: [swp32, swp1], rate: 400Gbps}
  - {between: [leaf2, spine1], port_names: [swp31, swp2], rate: 400Gbps}
  - {between: [leaf2, spine2], port_names: [swp32, swp2], rate: 400Gbps}
