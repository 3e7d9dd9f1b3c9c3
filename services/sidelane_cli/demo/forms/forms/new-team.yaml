- name: New team
  description: Create a team with its members and their first passwords.
  categories: [People]
  roles: [operator]
  type: ansible
  playbook: show.yaml
  fields:
    - name: team
      label: Team
      type: text
      required: true
      regex:
        expression: ^[a-z][a-z0-9-]*$
        description: Use lower-case letters, digits and dashes
    - name: members
      label: Members
      type: list
      subform: Team member
      required: true

- name: Team member
  type: subform
  fields:
    - name: login
      label: Login
      type: text
      required: true
    - name: email
      label: Email address
      type: text
      default: $(login)@$(__parent__.team).$(DOMAIN)
    - name: password
      label: First password
      type: password
      required: true
      minLength: 12
