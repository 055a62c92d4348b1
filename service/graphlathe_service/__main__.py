from graphlathe_service.cli import main

main()
