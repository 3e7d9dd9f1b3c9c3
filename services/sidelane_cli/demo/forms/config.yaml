categories:
  - name: Default
  - name: Servers
  - name: People

roles:
  - name: admin
    groups: [local/admins]
  - name: operator
    groups: [local/operators]
  - name: public
    options:
      allowJobRelaunch: true

constants:
  DOMAIN: example.com
