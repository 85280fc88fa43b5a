from tests.taylor.sweep import table

print(table())
