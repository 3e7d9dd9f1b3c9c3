- name: Show what a form sent
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Reserve the server
      ansible.builtin.debug:
        msg: "Would reserve {{ server.name }} with {{ server.memory_gb }} GB"
      when: server is defined
    - name: Create the team
      ansible.builtin.debug:
        msg: "Would create {{ team }} with {{ members | map(attribute='email') | join(', ') }}"
      when: team is defined
