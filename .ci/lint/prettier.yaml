# Prettier's settings for the console and examples/buyer.html.
printWidth: 120
singleQuote: true
arrowParens: avoid
