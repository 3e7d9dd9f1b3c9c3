openapi: 3.0.3
info: {title: Shop, version: "1"}
servers:
  - url: https://{region}.shop.example/v1
    variables:
      region: {default: eu}
security:
  - customer: []
paths:
  /accounts/{accountId}/orders:
    parameters:
      - $ref: "#/components/parameters/Account"
    get:
      operationId: listOrders
      summary: The orders of a café
      parameters:
        - {name: country, in: query, schema: {type: string, enum: [NO, SE]}}
        - {name: tag, in: query, schema: {type: array, items: {type: string}}}
        - {name: fields, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: $top, in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - name: filter
          in: query
          style: deepObject
          schema: {type: object, properties: {state: {type: string}}}
        - {name: X-Request-Id, in: header, schema: {type: string}}
        - {name: theme, in: cookie, schema: {type: string}}
    post:
      operationId: createOrder
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
  /login:
    post:
      security: []
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {type: object, properties: {user: {type: string}}}
  /photos:
    post:
      operationId: upload
      requestBody:
        content:
          multipart/form-data: {}
  /elsewhere:
    get:
      parameters:
        - $ref: common.yaml#/Page
components:
  securitySchemes:
    customer: {type: http, scheme: bearer}
    legacy: {type: apiKey, in: query, name: key}
  parameters:
    Account: {name: accountId, in: path, required: true, schema: {type: string}}
  schemas:
    Order:
      allOf:
        - type: object
          required: [id]
          properties:
            id: {type: string, readOnly: true}
            account_id: {type: string}
        - required: [lines]
          properties:
            "@type": {type: string}
            note: {type: string, nullable: true}
            lines: {type: array, items: {$ref: "#/components/schemas/Line"}}
    Line:
      type: object
      properties:
        count: {type: integer}
        parts: {type: array, items: {$ref: "#/components/schemas/Line"}}
