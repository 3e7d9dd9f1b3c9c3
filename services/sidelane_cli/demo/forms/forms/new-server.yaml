name: New server
description: Reserve a server with the next free name at a site.
categories: [Servers]
roles: [public]
type: ansible
playbook: show.yaml
enableForChat: true
fields:
  - name: site
    label: Site
    type: enum
    expression: fn.fnReadYamlFile('sites.yaml')
    columns: [code, city]
    required: true
    model: server.site
  - name: purpose
    label: Purpose
    type: radio
    values: [web, db]
    default: web
    output: false
  - name: hostname
    label: Host name
    type: expression
    runLocal: true
    expression: >
      fnGetNumberedName($(site.servers), '$(site)-$(purpose)##', '$(site)-$(purpose)01')
      + '.$(DOMAIN)'
    model: server.name
  - name: memory
    label: Memory in GB
    type: number
    default: 4
    minValue: 1
    maxValue: 64
    model: server.memory_gb
  - name: backup
    label: Back it up
    type: checkbox
    model: backup.enabled
  - name: days
    label: Days to keep backups
    type: number
    required: true
    minValue: 1
    model: backup.days
    dependencies:
      - {name: backup, values: [true]}
