from marram.errors import UserError as UserError
