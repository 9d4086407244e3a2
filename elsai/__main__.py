from elsai.cli import main

main()
